"""Readers, vocabularies, corpora and batchers."""
