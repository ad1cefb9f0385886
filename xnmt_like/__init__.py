"""A declarative experiment runner for NLP."""

__version__ = "0.1.0"
