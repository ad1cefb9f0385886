"""Decoding text, writing atomically, and our errors."""
