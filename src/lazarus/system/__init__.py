"""What a host needs of its own computer: locks, a watchdog, staying awake, and a steady copy of its code."""
