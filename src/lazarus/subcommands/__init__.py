"""The commands other than a run."""
