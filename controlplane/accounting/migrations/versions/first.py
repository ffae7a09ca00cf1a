"""Version 1: one row for each finished job."""

import sqlalchemy as sql
from alembic import op

revision, down_revision = "1", None


def upgrade() -> None:
    texts = ("namespace", "kind", "name", "queue", "user", "outcome")
    op.create_table(
        "rouse_jobs",
        sql.Column("id", sql.Text, primary_key=True),
        *(sql.Column(name, sql.Text, nullable=False) for name in texts),
        sql.Column("started", sql.BigInteger),
        *(sql.Column(name, sql.BigInteger) for name in ("submitted", "ended", "waited", "ran", "pods", "evictions")),
        *(sql.Column(name, sql.Double, nullable=False) for name in ("gpu_seconds", "cpu_seconds")),
    )
    op.create_index("rouse_jobs_by_end", "rouse_jobs", ["ended", "id"])
    for name in ("namespace", "name", "queue", "user", "outcome"):
        op.create_index(f"rouse_jobs_by_{name}", "rouse_jobs", [name, "ended", "id"])
