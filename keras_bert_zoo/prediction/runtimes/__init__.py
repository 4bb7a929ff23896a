"""What runs a model for `Predictor`, `bert-zoo serve` and Beam. base.py has the interface."""
