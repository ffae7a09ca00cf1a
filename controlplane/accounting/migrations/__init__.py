"""Alembic's migrations of the table of finished jobs."""
