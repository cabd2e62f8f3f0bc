"""Goals: a layer above the turn, in which the host measures the work and the run ends on the best of it."""
