"""Writes a SavedModel: its signatures, precisions and limits, its checks and its versions."""
