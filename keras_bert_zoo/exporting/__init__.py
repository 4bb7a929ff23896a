"""Writes a SavedModel: its signatures, precisions and limits, and checks it before it is used."""
