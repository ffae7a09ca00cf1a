"""Runs a real replica against a cluster in memory, on a virtual clock."""
