"""Writes predictions as JSON Lines, CSV, Parquet or .npy."""
