"""The connection to the ledger: SQLite or PostgreSQL, with the few places where they differ."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import psutil
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from evalq.disk import DiskFullError, check_space
from evalq.errors import InputError, ServiceError, describe, redact
from evalq.locks import lock_advice, locked, waiting_for
from evalq.scheduler.ledger.schema import HEAD

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "afs", "weka", "9p", "fuse")
_SCHEMA_LOCK = 0x6576616C71
_LOCK_SECONDS = 60
_RESTORE = "Restore it from your backup, or delete it to start with no results"


class _Now(FunctionElement[float]):
    type = sa.Double()
    inherit_cache = True


@compiles(_Now)
def _now(element: _Now, compiler: Any, **_: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400.0)"
    return "CAST(EXTRACT(epoch FROM statement_timestamp()) AS double precision)"


NOW = _Now()
"""Seconds on the database's clock, so that no two hosts need to agree on the time."""


def lasts(since: sa.ColumnElement[float], until: sa.ColumnElement[float]) -> sa.ColumnElement[bool]:
    """Whether a lease or a pause goes on. It ends if the clock is set back, or it could last for days.

    The margin is for a write that began after the statement that asks.
    """
    return (until > NOW) & (since < NOW + 5)


def upsert(db: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)


def replace_rows(db: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        insert = upsert(db, table)
        changes = {name: insert.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        db.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes), rows)


def clock(db: sa.Connection) -> float:
    return float(db.execute(sa.select(NOW)).scalar_one())


def on_network(path: Path) -> bool:
    """SQLite's write-ahead log needs shared memory, which a network file system cannot give."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(mount.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK_FILE_SYSTEMS)


class Ledger:
    """A connection pool to one ledger, which is created or migrated when it is opened."""

    def __init__(self, url: str, *, patience: float = 30) -> None:
        """PostgreSQL ends a transaction that stands idle for `patience` seconds, so a frozen worker holds no lock."""
        self._name = redact(url)
        try:
            parsed = sa.make_url(url.replace("postgres://", "postgresql://", 1))
        except (sa.exc.ArgumentError, ValueError):
            parsed = sa.make_url("unknown://")
        self.file = Path(parsed.database) if parsed.get_backend_name() == "sqlite" and parsed.database else None
        self.read_only = bool(self.file and self.file.exists() and not os.access(self.file.parent, os.W_OK))
        if self.file:
            if self.read_only:  # SQLite cannot make its write-ahead log there. With no log, nobody is writing.
                mode = {"mode": "ro"} if Path(f"{self.file}-wal").exists() else {"immutable": "1"}
                parsed = parsed.set(database=self.file.absolute().as_uri(), query=mode | {"uri": "true"})
            self._engine = sa.create_engine(parsed, connect_args={"timeout": _LOCK_SECONDS, "isolation_level": None})
        elif parsed.get_backend_name() == "postgresql":
            waits = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
            self._engine = sa.create_engine(parsed, connect_args=waits, pool_pre_ping=True, pool_size=2)
            limit = f"SET idle_in_transaction_session_timeout = {int(max(patience, 10) * 1000)}; COMMIT"
            sa.event.listen(self._engine, "connect", lambda connection, _: connection.execute(limit))
        else:
            raise InputError("EVALQ_DATABASE_URL is not like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[sa.Connection]:
        """On SQLite the write lock is taken at once. Taking it later would fail instead of waiting."""
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, begin: str | None) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as db:
                if self.file and begin:
                    with nullcontext() if begin == "BEGIN" else waiting_for(self.file):
                        db.exec_driver_sql(begin)
                yield db
        except sa.exc.DatabaseError as error:
            damaged = type(error.orig) is sqlite3.DatabaseError
            if not (damaged or error.connection_invalidated or isinstance(error, sa.exc.OperationalError)):
                raise
            advice, code = "Check EVALQ_DATABASE_URL and the server.", getattr(error.orig, "sqlite_errorname", "")
            if self.file and code == "SQLITE_FULL":
                raise DiskFullError(self.file.parent) from None
            if self.file and code.startswith("SQLITE_BUSY"):
                advice = lock_advice(self.file)
            elif self.file and damaged:
                advice = f"{_RESTORE}."
            elif self.file:
                check_space(self.file.parent)
                advice = "Its folder is read-only: use a copy." if self.read_only else "Check that file and its disk."
            cause = describe(error.orig or error)[:200]
            raise ServiceError(f"The ledger at {self._name} cannot be used ({cause}). {advice}") from None

    def _prepare(self) -> None:
        with locked(Path(f"{self.file}.lock")) if self.file and not self.read_only else nullcontext():
            # SQLite takes an empty file for a new database. A home has logs only once it has had a ledger.
            used = self.file and self.file.exists() and (self.file.parent / "logs").exists()
            if self.file and used and not self.file.stat().st_size:
                raise ServiceError(f"The ledger {self.file} is empty, though this home has been used. {_RESTORE}.")
            if self.file and not self.read_only:
                with self._transaction(None) as db:
                    db.exec_driver_sql(f"PRAGMA journal_mode = {'DELETE' if on_network(self.file.parent) else 'WAL'}")
            with self.read() as db:
                exists = sa.inspect(db).has_table("evalq_version")
                if exists and db.exec_driver_sql("SELECT version_num FROM evalq_version").scalar() == HEAD:
                    return
            from evalq.scheduler.ledger.migrations import upgrade

            with self.write() as db:
                if not self.file:
                    db.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                had_secrets = upgrade(db, self._name)
            if had_secrets:  # they would stay in the file's free pages
                self.compact()

    def compact(self) -> None:
        """Give freed space back to the disk. PostgreSQL reuses it by itself."""
        if self.file:
            with self._transaction(None) as db:
                db.exec_driver_sql("VACUUM")
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
