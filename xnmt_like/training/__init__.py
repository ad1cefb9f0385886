"""The one training loop and the regimens that run on it."""
