"""Reruns, slices of shards, judgments, renames and task files get their places, and a doubtful result its mark."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    _change_shards()
    _add_tables()
    _add_column("attempts", "judging", sa.Boolean(), "false")
    _add_column("responses", "stale", sa.Boolean(), "false")
    _add_column("runs", "settings", sa.Text(), "''")
    op.add_column("jobs", sa.Column("flaw", sa.Text()))
    op.execute("ALTER TABLE runs ADD COLUMN task_files TEXT REFERENCES blobs (hash)")
    op.create_index("ix_runs_task_files", "runs", ["task_files"])


def _add_column(table: str, name: str, kind: sa.types.TypeEngine[Any], default: str) -> None:
    op.add_column(table, sa.Column(name, kind, nullable=False, server_default=sa.text(default)))


def _change_shards() -> None:
    _add_column("shards", "slice", sa.Integer(), "0")
    _add_column("shards", "slices", sa.Integer(), "1")
    _add_column("shards", "judging", sa.Boolean(), "false")
    _add_column("shards", "needs_sandbox", sa.Boolean(), "false")
    _add_column("shards", "fresh", sa.Boolean(), "false")
    _add_column("shards", "work_key", sa.Text(), "''")
    op.add_column("shards", sa.Column("routes", sa.JSON(none_as_null=True)))
    op.execute("UPDATE shards SET work_key = responses")
    op.drop_index("ix_shards_job_number")
    op.drop_index("ix_shards_answered_needs_gpu")
    op.create_index("ix_shards_job_number_slice", "shards", ["job", "number", "slice"], unique=True)
    op.create_index("ix_shards_by_model", "shards", ["model_key", "answered", "needs_gpu", "priority", "id"])
    op.create_index("ix_shards_by_work", "shards", ["work_key", "answered", "until"])
    op.create_index("ix_shards_by_lane", "shards", ["answered", "needs_gpu", sa.text("priority DESC"), "id"])
    op.create_index("ix_shards_by_stage", "shards", ["answered", sa.text("priority DESC"), "id"])


def _add_tables() -> None:
    op.create_table(
        "outputs",
        sa.Column("scope", sa.Text(), primary_key=True),
        sa.Column("request", sa.Text(), primary_key=True),
        sa.Column("job", sa.Text(), nullable=False, index=True),
        sa.Column("cost", sa.JSON(), nullable=False),
        sa.Column("environment", sa.JSON(), nullable=False),
        sa.Column("finished", sa.Double(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "rerun_records",
        sa.Column("job", sa.Text(), sa.ForeignKey("jobs.key"), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("format", sa.Integer(), nullable=False),
        sa.Column("n", sa.Integer(), nullable=False),
        sa.Column("cost", sa.JSON(), nullable=False),
        sa.Column("environment", sa.JSON(), nullable=False),
        sa.Column("finished", sa.Double(), nullable=False, index=True),
        sa.Column("statistics", sa.LargeBinary(), nullable=False),
        sa.Column("text", sa.LargeBinary(), nullable=False),
        sa.Column("prompts", sa.Text(), sa.ForeignKey("blobs.hash"), index=True),
    )
    op.create_table(
        "job_responses",
        sa.Column("job", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text(), primary_key=True, index=True),
    )
    # Which responses an earlier job read was not recorded. It gets those of the same weights in the same cell.
    op.execute(
        """INSERT INTO job_responses SELECT DISTINCT reader.job, responses.key FROM runs AS reader
        JOIN runs AS writer USING (fingerprint, benchmark, k) JOIN responses ON responses.job = writer.job"""
    )
    op.create_table(
        "renames",
        sa.Column("old", sa.Text(), primary_key=True),
        sa.Column("fingerprint", sa.Text(), primary_key=True),
        sa.Column("new", sa.Text(), nullable=False),
        sa.Column("series", sa.Text()),
        sa.Column("renamed", sa.Double(), nullable=False),
    )
