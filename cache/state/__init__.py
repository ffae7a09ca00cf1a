"""The cluster as one replica knows it, indexed for planning."""
