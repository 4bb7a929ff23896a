"""A model in an Apache Beam pipeline of your own. It needs `pip install '.[beam]'`."""

from keras_bert_zoo.prediction.model_handler import ModelHandler

__all__ = ["ModelHandler"]
