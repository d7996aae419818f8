"""Sends alerts to a webhook, as JSON that Slack accepts, and through Apprise to other services.

An address is a secret, so it is never stored or shown.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import requests
from tenacity import Retrying, stop_after_attempt, wait_fixed

from evalq.errors import InputError, ServiceError
from evalq.results.display import label, number, printable
from evalq.results.verdicts.verdict import Cell
from evalq.results.verdicts.wording import change, flips, where_lost
from evalq.scheduler.ledger import publications, records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.series import Alert
from evalq.settings import Settings

if TYPE_CHECKING:
    from apprise import Apprise

PAUSE_SECONDS = 1.0
_TIMEOUT, _TRIES, _LINES, _FLIPS, _QUOTED, _LOOKING_BACK = 10, 3, 20, 3, 80, 200
_ALARMING = ("regressed", "missing")


@dataclass(frozen=True)
class _Message:
    alert: Alert
    title: str
    lines: list[str]
    links: dict[str, str]


def _alarming(alert: Alert) -> list[Cell]:
    return [cell for cell in alert.comparison.cells if cell.verdict in _ALARMING]


def _line(cell: Cell) -> str:
    if not cell.interval:
        return f"• {cell.benchmark} k={cell.k}: {'; '.join(cell.notes)}"
    scores = f"{label(cell.measure)} {number(cell.metric, cell.base)} → {number(cell.metric, cell.new)}"
    used = f"on {cell.n:,} instances{' (stopped early)' if cell.stopped_early else ''}"
    floor = [note for note in cell.notes if "floor of" in note]
    line = f"• {cell.benchmark} k={cell.k}: {scores}, {change(cell)}, against {cell.base_model} {used}"
    return "; ".join([line, *floor, *where_lost(cell, 0.05)])


def _flipped(ledger: Ledger, cell: Cell) -> Iterator[str]:
    def quoted(text: str) -> str:
        words = " ".join(text.split())
        return f'"{words}"' if len(words) <= _QUOTED else f'"…{words[-_QUOTED:]}"'

    found = flips(cell, *(records.instances(ledger, str(key)) for key in (cell.base_key, cell.new_key)))
    if found.lost:
        yield f"{found.cell} lost {found.lost:,} instances and gained {found.gained:,}. Among the losses:"
    for row in found.shown[: min(_FLIPS, found.lost)]:
        parts = {"": row["prompt"], "gold ": row["gold"], "was ": row["base"], "now ": row["new"]}
        yield f"• {row['id']}: " + ", ".join(name + quoted(text) for name, text in parts.items() if text)


def _message(settings: Settings, ledger: Ledger, watch: str, alert: Alert) -> _Message:
    comparison = alert.comparison
    cells = sorted(_alarming(alert), key=lambda cell: (cell.verdict != "regressed", -(cell.drop or 0)))
    lines = [*comparison.notes, *map(_line, cells[:_LINES])]
    lines += [f"and {len(cells) - _LINES} more"] if len(cells) > _LINES else []
    earlier = () if alert.title else series.verdicts_before(ledger, watch, alert.step, _LOOKING_BACK)
    if good := next((each.new for each in earlier if each.verdict not in _ALARMING), None):
        lines.append(f"The last good checkpoint is {good}.")
    if tested := [cell for cell in cells if cell.p is not None and not records.is_private(ledger, str(cell.new_key))]:
        lines += _flipped(ledger, tested[0])
    what = alert.title or ("regressed" if any(cell.verdict == "regressed" for cell in cells) else "could not be judged")
    run = next(iter(publications.published(ledger, settings.destination, [alert.summary or ""]).values()), None)
    page = settings.mlflow_address + run["path"] if run else None
    links = {"comparison": f"{page}/artifacts/comparison.html", "run": page} if page else {}
    return _Message(alert, printable(f"evalq: {comparison.new} {what}"), list(map(printable, lines)), links)


def _post(url: str, message: _Message) -> None:
    alert, text = message.alert, escape("\n".join([message.title, *message.lines]), quote=False)
    payload: dict[str, Any] = {
        "text": "\n".join([text, *(f"<{link}|{title}>" for title, link in message.links.items())]),
        "id": alert.id,
        "checkpoint": alert.comparison.new,
        "step": alert.step,
        "verdict": alert.comparison.verdict,
        "cells": [asdict(cell) for cell in _alarming(alert)],
        "links": message.links,
    }
    try:
        headers = {"Idempotency-Key": alert.id}
        reply = requests.post(url, json=payload, headers=headers, timeout=_TIMEOUT, allow_redirects=False)
    except requests.RequestException as error:
        raise ServiceError(type(error).__name__) from None
    if not 200 <= reply.status_code < 300:
        raise ServiceError(f"status {reply.status_code}")


def _apprise(url: str) -> "Apprise":
    from apprise import Apprise, OverflowMode

    if (service := Apprise.instantiate(url)) is None:
        raise InputError("--notify takes a URL that Apprise knows, such as discord://ID/TOKEN or mailtos://USER@HOST.")
    service.overflow_mode = OverflowMode.SPLIT  # Discord refuses a long message
    return Apprise(service)


def _notify(url: str, message: _Message) -> None:
    # A zero-width space keeps a model's "@everyone" from calling anybody.
    title, *lines = (line.replace("@", "@\u200b") for line in (message.title, *message.lines))
    body = "\n".join([*lines, *(f"{name}: {link}" for name, link in message.links.items())])
    if not _apprise(url).notify(body, title, notify_type="failure", body_format="text"):
        raise ServiceError(f"{urlsplit(url).scheme} refused it or did not answer")


class Alerts:
    """The destinations of one watch. Each is a channel in the ledger, where an alert stays until it is delivered."""

    def __init__(self, settings: Settings, watch: str, webhook: str | None, notify: Sequence[str]) -> None:
        self._settings, self._watch = settings, watch
        try:
            usable = webhook is None or (urlsplit(webhook).scheme in ("http", "https") and urlsplit(webhook).hostname)
        except ValueError:
            usable = False
        if not usable:
            raise InputError("--webhook takes a URL that starts with http:// or https://.")
        self._senders = {watch: (_post, webhook)} if webhook else {}
        for at, url in enumerate(notify):
            _apprise(url)
            self._senders[f"{watch}/{at}"] = _notify, url
        self.channels = list(self._senders)

    def deliver(self, ledger: Ledger) -> Iterator[str]:
        """Send every alert that is due, the earliest first. Gives the reason for each channel that has to wait."""
        patiently = Retrying(stop=stop_after_attempt(_TRIES), wait=wait_fixed(PAUSE_SECONDS), reraise=True)
        for channel, (send, url) in self._senders.items():
            while alert := series.claim_alert(ledger, channel, _TRIES * (_TIMEOUT + 2)):
                message = _message(self._settings, ledger, self._watch, alert)
                try:
                    patiently(send, url, message)
                except ServiceError as error:
                    series.settle_alert(ledger, alert, delivered=False)
                    yield str(error)
                    break
                series.settle_alert(ledger, alert, delivered=True)
