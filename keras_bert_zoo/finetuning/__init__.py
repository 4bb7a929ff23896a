"""The one fine-tuning procedure, its defaults, and the methods that plug into it."""
