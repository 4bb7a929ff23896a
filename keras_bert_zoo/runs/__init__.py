"""A run folder: its inputs, checkpoints, callbacks, sweeps, scores and model card."""
