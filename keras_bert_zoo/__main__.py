"""`python -m keras_bert_zoo COMMAND`, the same as `bert-zoo COMMAND`."""

from keras_bert_zoo.cli.main import main

main()
