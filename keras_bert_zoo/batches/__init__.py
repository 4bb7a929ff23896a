"""Windows with their targets, as the elements of a training."""
