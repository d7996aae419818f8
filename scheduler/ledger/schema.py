"""The ledger's tables. A change here needs a migration in `migrations/versions`, and a new `HEAD`.

The SQL views that users read are defined in `migrations/views.py`.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

HEAD = "0007"
metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})

# Frozen shards and prompts, by content.
blobs = Table("blobs", metadata, Column("hash", Text, primary_key=True), Column("data", LargeBinary, nullable=False))

locations = Table(
    "locations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False, index=True),
    Column("location", JSON, nullable=False),
    Column("added", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("spec", JSON, nullable=False),
    Column("definition", JSON, nullable=False),
    Column("state", Text, nullable=False),
    Column("work", BigInteger, nullable=False),  # the bytes of its shards, a measure for progress
    Column("error", Text),
    Column("summary", JSON(none_as_null=True)),
    Column("finished", Double),
    Column("pruned", Boolean, nullable=False, default=False),
    Column("row_ids", Text, ForeignKey("blobs.hash"), index=True),  # `Frozen.row_ids`
    Column("flaw", Text),  # why its result may be wrong; such a result stays readable, and is not reused
    Index(None, "state", "finished"),
)

# Only unfinished work: a commit turns the row into one of `records`. So claims do not slow down with history.
shards = Table(
    "shards",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("job", Text, ForeignKey("jobs.key"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("blob", Text, ForeignKey("blobs.hash"), nullable=False),
    Column("label", Text, nullable=False),
    Column("work", BigInteger, nullable=False),
    Column("priority", Integer, nullable=False),  # the highest of the submissions that want its job
    Column("model_key", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("remote_code", Boolean, nullable=False),
    Column("token", Text),
    Column("worker", Text),
    Column("until", Double, nullable=False, default=0),
    Column("progress", Double, nullable=False, default=0),
    Column("attempts", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("responses", Text, nullable=False, index=True),  # their key
    Column("answered", Boolean, nullable=False),  # its responses are stored, and wait for a scorer
    Column("needs_gpu", Boolean, nullable=False),
    Column("runs_code", Boolean, nullable=False),  # its scorer runs code that is not evalq's
    Column("needs_sandbox", Boolean, nullable=False, default=False),  # that code is the model's
    Column("not_before", Double, nullable=False, default=0),
    Column("since", Double, nullable=False, default=0),  # when `until` or `not_before` was last set
    Column("waiting", Text),  # why it was postponed
    Column("slice", Integer, nullable=False, default=0),
    Column("slices", Integer, nullable=False, default=1),
    Column("judging", Boolean, nullable=False, default=False),
    Column("work_key", Text, nullable=False, default=""),  # shards with one work key never run side by side
    Column("routes", JSON(none_as_null=True)),  # of a judged shard: what its model and its judge need of a worker
    Column("fresh", Boolean, nullable=False, default=False),  # it belongs to a rerun, and takes no stale response
    Index(None, "job", "number", "slice", unique=True),
    Index("ix_shards_by_model", "model_key", "answered", "needs_gpu", "priority", "id"),
    Index("ix_shards_by_work", "work_key", "answered", "until"),
)
Index("ix_shards_by_lane", shards.c.answered, shards.c.needs_gpu, shards.c.priority.desc(), shards.c.id)
Index("ix_shards_by_stage", shards.c.answered, shards.c.priority.desc(), shards.c.id)

# Rows are only added. All of one key together answer the instances of a shard, for any job.
responses = Table(
    "responses",
    metadata,
    Column("key", Text, primary_key=True),
    Column("token", Text, primary_key=True),
    Column("job", Text, nullable=False, index=True),  # the one that they were computed for
    Column("format", Integer, nullable=False),
    Column("cost", JSON, nullable=False),
    Column("environment", JSON, nullable=False),
    Column("finished", Double, nullable=False),
    Column("prompts", Text, ForeignKey("blobs.hash"), nullable=False, index=True),
    Column("questions", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("stale", Boolean, nullable=False, default=False),  # it goes once a rerun has replaced it
)

# The keys of the stored responses that a job reads, whichever job they were computed for.
job_responses = Table(
    "job_responses",
    metadata,
    Column("job", Text, primary_key=True),
    Column("key", Text, primary_key=True, index=True),
)

# Single generated outputs: those of an unfinished shard, and judgments.
outputs = Table(
    "outputs",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("request", Text, primary_key=True),
    Column("job", Text, nullable=False, index=True),
    Column("cost", JSON, nullable=False),
    Column("environment", JSON, nullable=False),
    Column("finished", Double, nullable=False),
    Column("data", LargeBinary, nullable=False),
)


def _records(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("job", Text, ForeignKey("jobs.key"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("format", Integer, nullable=False),
        Column("n", Integer, nullable=False),
        Column("cost", JSON, nullable=False),
        Column("environment", JSON, nullable=False),
        Column("finished", Double, nullable=False, index=True),
        Column("statistics", LargeBinary, nullable=False),
        Column("text", LargeBinary, nullable=False),
        Column("prompts", Text, ForeignKey("blobs.hash"), index=True),  # format 1 has them in `text`
    )


records = _records("records")
rerun_records = _records("rerun_records")  # they replace a job's records once they are complete

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job", Text, ForeignKey("jobs.key"), nullable=False, index=True),
    Column("summary", Text, nullable=False, index=True),
    Column("series", Text, index=True),
    Column("leaderboard", Text, nullable=False, index=True),
    Column("model", Text, nullable=False, index=True),
    Column("source", Text, nullable=False, index=True),
    Column("fingerprint", Text, nullable=False, index=True),
    Column("benchmark", Text, nullable=False),
    Column("k", Integer, nullable=False),
    Column("rows", Text, nullable=False, index=True),
    Column("submitted", Double, nullable=False),
    Column("run", JSON, nullable=False),
    Column("hidden", Boolean, nullable=False, default=False),  # deleted in MLflow, or forgotten but a baseline
    Column("renamed", Boolean, nullable=False, default=False),  # later submissions of its source take its name
    Column("settings", Text, nullable=False, default=""),  # `Run.settings`
    Column("task_files", Text, ForeignKey("blobs.hash"), index=True),  # `Frozen.files`
)

# A submission that was planned before a rename takes the new name.
renames = Table(
    "renames",
    metadata,
    Column("old", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("new", Text, nullable=False),
    Column("series", Text),
    Column("renamed", Double, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("token", Text, primary_key=True),  # of the lease
    Column("job", Text, nullable=False, index=True),
    Column("label", Text, nullable=False),
    Column("scoring", Boolean, nullable=False),
    Column("host", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("outcome", Text),
    Column("error", Text),
    Column("judging", Boolean, nullable=False, default=False),
)

submissions = Table(
    "submissions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created", Double, nullable=False, index=True),
    Column("unavailable", JSON, nullable=False),
)

entries = Table(
    "entries",
    metadata,
    Column("submission", Text, ForeignKey("submissions.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("run", Text, ForeignKey("runs.id"), nullable=False, index=True),
    Column("job", Text, ForeignKey("jobs.key"), nullable=False, index=True),
    Column("reused", Boolean, nullable=False),
    Column("wanted", Boolean, nullable=False, index=True),  # until the job ends or the submission is withdrawn
    Column("withdrawn", Boolean, nullable=False, default=False),
    Column("queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("spent", JSON(none_as_null=True)),  # what the job had cost before this submission
)

publications = Table(
    "publications",
    metadata,
    Column("destination", Text, primary_key=True),
    Column("subject", Text, primary_key=True),  # one of `RunIds`
    Column("kind", Text, nullable=False),
    Column("experiment", Text, nullable=False),
    Column("leaderboard", Text, nullable=False),
    Column("next", Text),  # the subject that falls due when this one is published
    Column("requests", Integer, nullable=False),  # since the last publication began
    Column("token", Text),
    Column("until", Double, nullable=False, default=0),  # the end of a lease, or of the pause after an error
    Column("error", Text),
    Column("published", JSON(none_as_null=True)),
    Index(None, "destination", "requests"),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("profile", JSON, nullable=False),
    Column("model", Text),
    Column("seen", Double, nullable=False),
    Column("until", Double, nullable=False),
)

declines = Table(
    "declines",
    metadata,
    Column("worker", Text, primary_key=True),
    Column("model_key", Text, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("until", Double, nullable=False),
)

overlap_checks = Table(
    "overlap_checks",
    metadata,
    Column("rows", Text, primary_key=True),
    Column("files", Text, primary_key=True),  # a digest of the corpus's paths
    Column("corpus", Text, nullable=False),
    Column("models", JSON, nullable=False),  # names, series, patterns and fingerprints; none for every model
    Column("complete", Boolean, nullable=False),
    Column("checked", Double, nullable=False),
    Column("matches", JSON, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("watch", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("signature", Text, primary_key=True),
    Column("step", BigInteger, nullable=False),
    Column("fingerprint", Text),
    Column("submission", Text, ForeignKey("submissions.id")),
    Column("summary", Text, index=True),
    Column("judged", Double),
    Column("comparison", JSON(none_as_null=True)),
)

baselines = Table(
    "baselines",
    metadata,
    Column("series", Text, primary_key=True),
    Column("cell", Text, primary_key=True),
    Column("run", Text, ForeignKey("runs.id"), nullable=False),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("watch", Text, nullable=False, index=True),
    Column("step", BigInteger, nullable=False),
    Column("summary", Text),
    Column("comparison", JSON, nullable=False),
    Column("until", Double, nullable=False, default=0),
    Column("delivered", Double),
)
