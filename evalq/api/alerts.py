"""Posts alerts to a webhook, as JSON that Slack accepts. The address is a secret, so it is never stored or shown."""

from dataclasses import asdict
from html import escape
from typing import Any
from urllib.parse import urlsplit

import requests
from tenacity import retry, stop_after_attempt, wait_fixed

from evalq.errors import InputError
from evalq.results.display import label, number, printable
from evalq.results.verdicts import change
from evalq.scheduler.ledger import publications, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.series import Alert
from evalq.settings import Settings

_TIMEOUT, _TRIES, _LINES = 10, 3, 20


def check_webhook(url: str | None) -> None:
    try:
        usable = url is None or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname)
    except ValueError:
        usable = False
    if not usable:
        raise InputError("--webhook takes a URL that starts with http:// or https://.")


def _payload(alert: Alert, links: dict[str, str]) -> dict[str, Any]:
    comparison = alert.comparison
    cells = [cell for cell in comparison.cells if cell.verdict in ("regressed", "missing")]
    lines = [
        f"• {cell.benchmark} k={cell.k}: "
        + (
            f"{label(cell.metric)} {number(cell.metric, cell.base)} → {number(cell.metric, cell.new)}, {change(cell)}"
            if cell.interval
            else "; ".join(cell.notes)
        )
        for cell in cells[:_LINES]
    ]
    what = "regressed" if comparison.verdict == "regressed" else "could not be judged"
    more = [f"and {len(cells) - _LINES} more"] if len(cells) > _LINES else []
    text = escape(
        printable("\n".join([f"evalq: {comparison.new} {what}", *comparison.notes, *lines, *more])), quote=False
    )
    return {
        "text": "\n".join([text, *(f"<{url}|{title}>" for title, url in links.items())]),
        "id": alert.id,
        "checkpoint": comparison.new,
        "step": alert.step,
        "verdict": comparison.verdict,
        "cells": [asdict(cell) for cell in cells],
        "links": links,
    }


@retry(stop=stop_after_attempt(_TRIES), wait=wait_fixed(1), reraise=True)
def _post(url: str, payload: dict[str, Any]) -> None:
    headers = {"Idempotency-Key": payload["id"]}
    reply = requests.post(url, json=payload, headers=headers, timeout=_TIMEOUT, allow_redirects=False)
    if not 200 <= reply.status_code < 300:
        raise requests.HTTPError(response=reply)


def deliver(settings: Settings, ledger: Ledger, watch: str, url: str) -> str | None:
    """Send every alert that is due, the earliest first. Gives the reason if one has to wait."""
    while alert := series.claim_alert(ledger, watch, _TRIES * (_TIMEOUT + 2)):
        run = next(iter(publications.published(ledger, settings.destination, [alert.summary or ""]).values()), None)
        page = settings.mlflow_address + run["path"] if run else None
        try:
            _post(
                url, _payload(alert, {"comparison": f"{page}/artifacts/comparison.html", "run": page} if page else {})
            )
        except requests.RequestException as error:
            series.settle_alert(ledger, alert, delivered=False)
            return type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        series.settle_alert(ledger, alert, delivered=True)
    return None
