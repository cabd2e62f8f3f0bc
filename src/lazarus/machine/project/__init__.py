"""What a project tells the model: its instructions and its skills."""
