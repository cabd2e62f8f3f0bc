"""Sessions on disk: the journal, the state that it implies, and the list of sessions."""
