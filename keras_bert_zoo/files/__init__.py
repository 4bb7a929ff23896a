"""Reading users' files, atomic writes and downloads. Nothing here imports TensorFlow."""
