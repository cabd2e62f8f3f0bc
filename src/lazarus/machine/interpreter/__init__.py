"""The host's side of the worker: launching it, supervising its jobs and reading their output."""
