"""Reaching a running session from other processes, and keeping it running with no terminal."""
