"""Text files, folders, atomic writes and downloads. Nothing here imports TensorFlow."""
