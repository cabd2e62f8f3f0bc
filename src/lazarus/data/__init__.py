"""Plain data and small pure helpers, which every other package may import."""
