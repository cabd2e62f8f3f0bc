"""The functions that every cell can call. registry.py lists them."""
