"""Trainers (optimizers) and learning-rate schedulers."""
