"""Writes a task for LiteRT: inside an export, and as a .tflite file of its own."""
