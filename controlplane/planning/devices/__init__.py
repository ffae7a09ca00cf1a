"""Chooses devices for resource claims."""
