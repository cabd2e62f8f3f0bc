"""The paths that differ between two checkpoints."""

from lazarus.agent.undo import changed

__all__ = ["changed"]
