"""How replicas know of each other, share the jobs, and agree on the reservations."""
