"""Strings to ids and character offsets, as graph ops that TF-Serving can run."""
