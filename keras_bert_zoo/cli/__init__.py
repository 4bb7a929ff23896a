"""One thin absl binary per command. Flags are read here and nowhere else."""
