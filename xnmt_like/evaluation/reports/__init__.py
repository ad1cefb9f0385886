"""Reports on a model's output, each a page that needs no other file."""
