"""Gangs and workloads, and the pods that belong to them."""
