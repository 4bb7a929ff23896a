"""Whole runs: what the commands do, as functions."""
