"""Asks a model, an ensemble, an export or a server for predictions."""
