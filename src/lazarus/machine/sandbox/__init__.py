"""Confining the worker with bubblewrap and Landlock."""
