"""Shares work out among processes."""
