"""Computes the calls of a log, in groups."""
