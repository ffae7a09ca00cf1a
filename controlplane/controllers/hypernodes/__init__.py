"""Discovers HyperNodes from node labels, and keeps their status."""
