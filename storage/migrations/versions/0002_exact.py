"""Stored probabilities of replies."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "reply_batches",
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("temperature", sa.Double(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("budget", sa.Integer(), nullable=False),
        sa.Column("replies", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", "temperature", "key", name=op.f("pk_reply_batches")),
    )
    op.create_table(
        "scored_chats",
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("chat", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("precision", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name=op.f("fk_scored_chats_job_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("job_id", "chat", "fingerprint", "model", name=op.f("pk_scored_chats")),
    )
    op.create_index(op.f("ix_scored_chats_chat"), "scored_chats", ["chat"], unique=False)
    op.create_index(op.f("ix_scored_chats_fingerprint"), "scored_chats", ["fingerprint"], unique=False)
