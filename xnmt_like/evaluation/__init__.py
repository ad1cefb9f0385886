"""Evaluation tasks and metrics."""
