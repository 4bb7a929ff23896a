"""One module per task: its Keras model, loss, decoding and signature."""
