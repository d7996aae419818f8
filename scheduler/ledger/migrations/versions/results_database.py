"""Runs can be hidden and renamed, and attempts are kept."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for name in ("hidden", "renamed"):
        op.add_column("runs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.text("false")))
    op.create_index("ix_entries_run", "entries", ["run"])
    op.create_table(
        "attempts",
        sa.Column("token", sa.Text(), primary_key=True),
        sa.Column("job", sa.Text(), nullable=False, index=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("scoring", sa.Boolean(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("ended", sa.Double()),
        sa.Column("outcome", sa.Text()),
        sa.Column("error", sa.Text()),
    )
