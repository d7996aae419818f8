"""MLflow's store, where that is a SQLite file."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from evalq.disk import full_disk
from evalq.errors import ServiceError

_SIGNS_OF_DAMAGE = ("database disk image is malformed", "file is not a database")


def store_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def is_missing(path: Path) -> bool:
    return not (path.exists() and path.stat().st_size)


def signature(path: Path) -> str:
    """Returns a text that changes whenever the store is written to."""
    files = [each.stat() for each in (path, Path(f"{path}-wal")) if each.exists()]
    return repr([(each.st_ino, each.st_size, each.st_mtime_ns) for each in files])


def store_fault(uri: str, error: Exception) -> str | None:
    """Names the damaged file or the full disk behind an error, of which MLflow would quote the SQL."""
    if (path := store_file(uri)) and any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
        return f"{path} is damaged. Move it away, and `evalq ui` or the next submit rebuilds it from the ledger"
    return full_disk(path.parent) if path else None


def check_store(uri: str) -> None:
    """Fails at once on a file that does not open. MLflow would try it for minutes."""
    if not (path := store_file(uri)):
        return
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as db:
        try:
            db.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.DatabaseError as error:
            if fault := store_fault(uri, error):
                raise ServiceError(fault) from None
