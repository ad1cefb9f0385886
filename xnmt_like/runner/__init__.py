"""Runs the experiments of a recipe and keeps their folders."""
