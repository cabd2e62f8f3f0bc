"""Plain data and small helpers, which every other package may import."""
