"""How the command line finds a running Rouse and asks it."""
