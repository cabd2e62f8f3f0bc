"""What a goal's measurements mean. Nothing here reads a file, runs a command or looks at a clock."""
