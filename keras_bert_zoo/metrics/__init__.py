"""The official scorers."""
