"""A comparison's settings no longer hold those of a dataset."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    jobs = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("params", sa.JSON))
    connection = op.get_bind()
    for job in connection.execute(sa.select(jobs).where(jobs.c.kind == "sample")).all():
        params = {name: value for name, value in job.params.items() if name not in ("fill_rows", "output")}
        connection.execute(sa.update(jobs).where(jobs.c.id == job.id).values(params=params))
