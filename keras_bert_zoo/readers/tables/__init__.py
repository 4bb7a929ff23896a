"""Reads rows with named columns, whatever their format."""
