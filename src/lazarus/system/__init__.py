"""What the host needs of the operating system: locks, a watchdog for children, and staying awake."""
