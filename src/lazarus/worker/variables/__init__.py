"""Saving the cells' variables in snapshots, and bringing them back. Start reading at memory.py."""
