"""Waiting jobs: which are awake, which are parked, and what wakes them."""
