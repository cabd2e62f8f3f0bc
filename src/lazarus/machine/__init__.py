"""Where code runs and files live. `interface.py` is all that the agent knows of it."""
