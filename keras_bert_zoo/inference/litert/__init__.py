"""Runs a graph for LiteRT. Only host.py imports TensorFlow."""
