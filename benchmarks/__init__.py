"""Lazarus measured beside its peers, and against itself as things grow. See docs/reference/evidence.md."""
