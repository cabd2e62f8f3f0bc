"""Evaluation on Harbor (docs/reference/evaluation.md). Lazarus's package has none of this."""
