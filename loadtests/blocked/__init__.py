"""Gangs offered on top of a backlog that cannot run."""
