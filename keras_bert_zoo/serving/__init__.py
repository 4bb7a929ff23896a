"""Asks a model, an ensemble or an export for predictions."""
