"""How the command line reads a cluster, finds a running Rouse in it, and asks that."""
