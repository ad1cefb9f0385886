"""Preprocessing: tasks that write files before an experiment is built."""
