"""The padding-free encoder and its heads."""
