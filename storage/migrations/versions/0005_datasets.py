"""A dataset's requests, and why it rejected a reply."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "dataset_requests",
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("prompt", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=op.f("fk_dataset_requests_job_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_id", "number", name=op.f("pk_dataset_requests")),
    )
    op.add_column("attempts", sa.Column("reason", sa.Text(), nullable=False, server_default=""))
    op.add_column("attempts", sa.Column("judged", sa.JSON(none_as_null=True), nullable=True))
    rejected = sa.text("outcome != 'answer'")
    op.create_index(
        "ix_attempts_rejected",
        "attempts",
        ["run_id", "row", "number"],
        sqlite_where=rejected,
        postgresql_where=rejected,
    )
