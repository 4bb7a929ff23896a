"""What the pre-training objectives need of their input."""
