"""Seeded random tests of the view, the planner and the backlog together."""
