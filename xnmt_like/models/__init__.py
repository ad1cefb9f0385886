"""Models, their search, and saving and loading them."""
