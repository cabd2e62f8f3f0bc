"""The commands other than a run, one module each."""
