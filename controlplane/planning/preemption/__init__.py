"""Chooses the running work to evict so that a waiting job can start."""
