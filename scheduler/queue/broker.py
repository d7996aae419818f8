"""The Celery app. A message only wakes a worker, which then asks the ledger, so one may be lost or doubled."""

import fcntl
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from evalq.errors import ServiceError, describe, redact
from evalq.locks import locked
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE
from evalq.settings import Settings

if TYPE_CHECKING:  # imported on use, which is after the workers have been started
    from celery import Celery

TASK = "evalq.job"
_LOCK_SECONDS = 10
_log = logging.getLogger(__name__)


def celery_queue(queue: str) -> str:
    return f"evalq.{queue}"


@contextmanager
def opened(settings: Settings) -> Iterator["Celery"]:
    from celery import Celery

    app = Celery("evalq", set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_acks_late=False,  # a lease, not the broker, hands on the work of a dead worker
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    # These two outrank the variable CELERY_BROKER_URL, which the user may have set for another program.
    url = settings.broker_url or f"sqla+sqlite:///{settings.home / 'broker.db'}"
    app.conf.update(broker_read_url=url, broker_write_url=url)
    with app, ExitStack() as stack:
        if settings.embedded:
            app.conf.broker_transport_options = {"connect_args": {"timeout": 30}}
            try:
                stack.enter_context(_embedded_file(settings.home, app))
            except Exception as error:  # a full disk, or a suspended holder of its lock
                _log.warning("broker.db is not used; workers find their jobs in the ledger (%s)", describe(error))
                app.conf.update(broker_read_url="memory://", broker_write_url="memory://")
        else:
            waits = {"socket_timeout": 10, "socket_connect_timeout": 5, "socket_keepalive": True}
            app.conf.broker_transport_options = waits | {"visibility_timeout": settings.visibility_seconds}
        yield app


def _declare(app: "Celery") -> None:
    from kombu import Queue

    with app.connection_for_write() as connection, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*noload")  # kombu's use of SQLAlchemy
        Queue(celery_queue(DEFAULT_QUEUE))(connection.default_channel).declare()


def _delete_if_unused(path: Path, users: IO[str]) -> None:
    with suppress(BlockingIOError):
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink(missing_ok=True)


@contextmanager
def _embedded_file(home: Path, app: "Celery") -> Iterator[None]:
    """The SQLite transport keeps delivered messages, so its last user deletes it. So does its first, after a crash.

    Two processes that made its tables at once would clash, hence the lock.
    """
    path, lock = home / "broker.db", home / "broker.lock"
    with (home / "broker.users").open("a+") as users:
        with locked(lock, _LOCK_SECONDS):
            _disconnect()
            _delete_if_unused(path, users)
            fcntl.flock(users, fcntl.LOCK_SH)
            try:
                _declare(app)
            except Exception:  # it was damaged while in use, and holds nothing of value
                _disconnect()
                path.unlink(missing_ok=True)
                _declare(app)
        try:
            yield
        finally:
            with suppress(ServiceError, OSError), locked(lock, _LOCK_SECONDS):
                _disconnect()
                _delete_if_unused(path, users)
                fcntl.flock(users, fcntl.LOCK_UN)


def clear_away(home: Path) -> None:
    """Delete the embedded broker's file, unless a process uses it."""
    with (
        suppress(ServiceError, OSError),
        locked(home / "broker.lock", _LOCK_SECONDS),
        (home / "broker.users").open("a+") as users,
    ):
        _delete_if_unused(home / "broker.db", users)


def _disconnect() -> None:
    """kombu keeps its SQL connections for the life of the process, and they would go on using a deleted file."""
    from kombu.transport.sqlalchemy import Channel

    engines = Channel._engines
    for engine, _ in engines.values():
        engine.dispose()
    engines.clear()


def wake(app: "Celery", queue: str, keys: Iterable[str]) -> None:
    """Send one message for each job."""
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for key in keys:
                app.send_task(TASK, [key], queue=queue, connection=connection)
    except Exception as error:  # each transport raises its own
        url = redact(str(app.conf.broker_write_url))
        raise ServiceError(
            f"The broker at {url} does not answer ({describe(error)}). Check EVALQ_BROKER_URL."
        ) from error
