"""The Prometheus endpoint. Each scrape reads the ledger, so one endpoint speaks for a whole cluster."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from evalq.errors import EvalqError, InputError
from evalq.home import Say, ledger_of
from evalq.scheduler.ledger import publications
from evalq.scheduler.ledger.monitoring import readings
from evalq.scheduler.ledger.overview import Queue, overview
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE
from evalq.settings import Settings


def _gauge(name: str, about: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"evalq_{name}", about, value)


def _gauges(name: str, about: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"evalq_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class _LedgerCollector(Collector):
    def __init__(self, settings: Settings, say: Say) -> None:
        self._settings, self._say = settings, say

    def collect(self) -> list[GaugeMetricFamily]:
        try:
            gauges = list(self._read())
        except EvalqError as error:
            self._say(str(error))
            gauges = []
        return [_gauge("ledger_up", "Whether the ledger answers.", bool(gauges)), *gauges]

    def _read(self) -> Iterator[GaugeMetricFamily]:
        with ledger_of(self._settings) as ledger:
            now, more = overview(ledger), readings(ledger)
            unpublished = len(publications.backlog(ledger, self._settings.destination))
        queues = {queue.name: queue for queue in (Queue(DEFAULT_QUEUE, 0, 0, 0), *now.queues)}
        waiting = {name: queue.shards - queue.running for name, queue in queues.items()}
        running = {name: queue.running for name, queue in queues.items()}
        ages = dict.fromkeys(queues, 0.0) | more.oldest_waiting
        yield _gauges("shards_waiting", "Shards that no worker holds.", "queue", waiting)
        yield _gauges("shards_running", "Shards that a worker holds.", "queue", running)
        yield _gauges("oldest_waiting_shard_seconds", "Time since its submission.", "queue", ages)
        yield _gauge("workers_alive", "Workers that report in.", sum(worker.alive for worker in now.workers))
        yield _gauge("tokens_per_second", "Over the last five minutes.", more.tokens_per_second)
        yield _gauge("jobs_failed", "Jobs that have failed and were not submitted again.", more.failed_jobs)
        yield _gauge("mlflow_backlog", "Runs and views that MLflow has yet to be given.", unpublished)
        yield _gauges("last_verdict_timestamp_seconds", "When watch last judged it.", "series", more.last_verdicts)


@contextmanager
def serving(host: str, port: int, say: Say) -> Iterator[int]:
    """Gives the port, which is a free one if `port` is 0."""
    registry = CollectorRegistry()
    registry.register(_LedgerCollector(Settings.load(), say))
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is no host's name"
        raise InputError(f"{host}:{port} cannot be used ({cause}). Choose another --host or --port.") from None
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
