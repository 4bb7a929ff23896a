"""The one path from raw inputs to answers and scores."""
