"""Shows the outcome of a simulation to people."""
