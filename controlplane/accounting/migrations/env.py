"""Runs the migrations on the connection that `Database.migrate` has opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="rouse_schema_version")
context.run_migrations()
