"""What every part needs of TensorFlow and Keras: tensors, traces, strategies, errors."""
