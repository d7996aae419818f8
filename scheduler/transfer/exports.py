"""The file that `evalq export` writes: a ZIP archive of JSON, which later releases must go on reading.

It holds results, and the files of users' tasks as text. Nothing in it is run, and the places of weights stay behind.
A large job comes in several pieces, so that neither writing nor reading holds all of it in memory.
"""

import hashlib
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from evalq.errors import InputError, describe
from evalq.results.records import storage
from evalq.results.records.exchanges import Batch
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Cost, Run, Summary
from evalq.scheduler.queue.jobs import JobSpec
from evalq.tasks.packing import Blob, unpack, zstd

VERSION = 2
MAX_BYTES = 1 << 30
"""Of one piece in the archive, and of each of its compressed parts when unpacked."""
_MANIFEST = "evalq-export.json"


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")


class _Shard(_Data):
    format: int
    cost: Cost
    environment: dict[str, str]
    finished: float


class ExportedRecords(_Shard):
    number: int
    n: int
    statistics: bytes
    text: bytes
    prompts: str | None


class ExportedResponses(_Shard):
    key: str
    token: str
    questions: bytes
    data: bytes
    prompts: str


class ExportedRun(_Data):
    run: Run
    submitted: float
    task_files: dict[str, str] = {}
    """By path from the task file's folder."""

    @model_validator(mode="after")
    def _paths_stay_inside(self) -> Self:
        if any(not name or name.startswith("/") or ".." in name.split("/") for name in self.task_files):
            raise ValueError("a task's file lies outside its folder")
        return self


class ExportedOverlap(_Data):
    rows: str
    files: str
    corpus: str
    models: list[str]
    complete: bool
    checked: float
    matches: dict[str, Any]


class ExportedJob(_Data):
    """A job, or one piece of it."""

    spec: JobSpec
    continued: bool = False
    """It adds shards to the piece before it."""
    flaw: str | None = None
    summary: Summary
    finished: float
    pruned: bool = False
    runs: list[ExportedRun] = Field(min_length=1)
    records: list[ExportedRecords]
    responses: list[ExportedResponses] = []
    overlaps: list[ExportedOverlap] = []
    row_ids: dict[str, str] = {}
    prompts: dict[str, bytes] = Field(default={}, exclude=True)
    """By hash. Checkpoints share them, so the archive has each once."""

    @property
    def shards(self) -> list[ExportedRecords | ExportedResponses]:
        return [*self.records, *self.responses]

    @model_validator(mode="after")
    def _belongs_together(self) -> Self:
        storage.check_format(max((shard.format for shard in self.shards), default=0))
        if any((each.run.key, each.run.fingerprint) != (self.spec.key, self.spec.model) for each in self.runs):
            raise ValueError("a result is filed under another job's key")
        if not all(each.run.model.strip() and each.run.model.isprintable() for each in self.runs):
            raise ValueError("a model has no printable name")
        return self


def write(path: Path, jobs: Iterable[ExportedJob]) -> None:
    keys, written = list[str](), set[str]()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for job in jobs:
            try:
                _check_sizes(job)
            except ValueError as error:
                run = job.runs[0].run
                raise InputError(f"{run.benchmark} of {run.model} could not be imported again: {error}.") from None
            keys.append(f"{job.spec.key}.{len(keys)}" if job.continued else job.spec.key)
            archive.writestr(f"jobs/{keys[-1]}.json", json.dumps(job.model_dump(mode="json", exclude_defaults=True)))
            for name in sorted(job.prompts.keys() - written):
                archive.writestr(f"prompts/{name}.zst", job.prompts[name], zipfile.ZIP_STORED)
            written |= job.prompts.keys()
        archive.writestr(_MANIFEST, json.dumps({"version": VERSION, "jobs": keys}))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, the decompressors and the parsers each have errors of their own
        cause = describe(error)[:160]
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                raise InputError(
                    f"{path} has a field, {first['loc'][-1]}, of a newer evalq. Upgrade it here."
                ) from None
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(
            f"{path} is damaged, or no export of evalq ({cause}). Nothing was imported. Export or copy it again."
        ) from None


def read(path: Path) -> Iterator[ExportedJob]:
    """One piece is in memory at a time."""
    with _reading(path), zipfile.ZipFile(path) as archive:

        def member(name: str) -> bytes:
            _check_size(archive.getinfo(name).file_size)
            return archive.read(name)

        manifest = json.loads(member(_MANIFEST))
        if manifest["version"] > VERSION:
            raise InputError(f"{path} was written by a newer evalq (version {manifest['version']}). Upgrade it here.")
        for key in manifest["jobs"]:
            job = ExportedJob.model_validate(json.loads(member(f"jobs/{key}.json")))
            job.prompts = {each.prompts: member(f"prompts/{each.prompts}.zst") for each in job.shards if each.prompts}
            yield job


def check(path: Path) -> list[ExportedRun]:
    """Unpack every part as the commands that read results will. Gives the archive's runs."""
    runs, lacking, last = list[ExportedRun](), Counter[str](), None
    with _reading(path):
        for job in read(path):
            if job.continued and job.spec.key != last:
                raise ValueError("a piece belongs to no job")
            has_instances, last = job.records or job.continued or not job.runs[0].run.imported, job.spec.key
            lacking[last] += (0 if job.continued or not has_instances else job.summary.n) - _instances_in(job)
            runs += [] if job.continued else job.runs
        if any(lacking.values()):
            raise ValueError("a job lacks some of its instances")
    return runs


def _check_size(size: int) -> None:
    if not 0 <= size <= MAX_BYTES:
        raise ValueError(f"a part is larger than {MAX_BYTES >> 30} GiB")


def _check_sizes(job: ExportedJob) -> None:
    for data in (*job.prompts.values(), *(r.text for r in job.records), *(r.data for r in job.responses)):
        _check_size(zstd.get_frame_info(data).decompressed_size or -1)


def _instances_in(job: ExportedJob) -> int:
    _check_sizes(job)
    for data in (*(r.statistics for r in job.records), *(r.questions for r in job.responses)):
        _check_size(len(zlib.decompressobj().decompress(data, MAX_BYTES + 1)))
    if any(hashlib.sha256(zstd.decompress(data)).hexdigest() != name for name, data in job.prompts.items()):
        raise ValueError("prompts do not match their hash")
    for each in job.responses:
        Batch(each.questions, each.data, Blob(each.prompts, job.prompts[each.prompts])).read()
    count = sum(len(storage.read_text(r.text, job.prompts.get(r.prompts or ""))) for r in job.records)
    if count != len(InstanceStats.of([unpack(each.statistics) for each in job.records])):
        raise ValueError("a job lacks some of its instances")
    return count
