"""The one path from raw inputs to predictions and scores."""
