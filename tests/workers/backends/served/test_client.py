"""Busy, failing and dead servers."""

import random
import threading
import time
from email.utils import formatdate

import pytest

from evalq.errors import ModelError, RetryLaterError
from evalq.tasks.requests import Generate
from evalq.workers.backends.served import client
from tests.support.stand_in_server import DROP, Scripted
from tests.workers.backends.served.connect import connected

REQUESTS = [Generate((f"{number:03}",), (), 5) for number in range(60)]
KEY = "sk-0123456789abcdef"


def _texts(served, requests=REQUESTS):
    return [response.text for response in served.answer(requests, window=99)]


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 1e-4)


def test_failures_of_every_kind_change_no_answer(hasty):
    aborted = (200, {"choices": [{"text": "", "finish_reason": "abort"}]})
    faults = [DROP, (429, {}), (503, {}), (500, {}), (200, {"error": "upstream"}), aborted, *[None] * 9]
    server, chance = Scripted(str), random.Random(0)
    server.fault = lambda *_: chance.choice(faults)
    with connected(server) as served:
        assert _texts(served) == [request.context[0] for request in REQUESTS]


@pytest.mark.parametrize("headers", [{"Retry-After": "0.3"}, {"retry-after-ms": "300", "Retry-After": "50"}])
def test_a_request_is_repeated_no_sooner_than_the_server_asks(headers):
    times = []
    with connected(server := Scripted(str)) as served:
        server.fault = lambda *_: times.append(time.monotonic()) or ((429, {}, headers) if len(times) == 1 else None)
        _texts(served, REQUESTS[:1])
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize("wait", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"])
def test_a_long_wait_pauses_the_job(wait):
    with connected(server := Scripted(str)) as served, pytest.raises(RetryLaterError, match="429"):
        server.fault = lambda *_: (429, {}, {"Retry-After": wait})
        _texts(served)


def test_requests_are_concurrent():
    together = threading.Barrier(12, timeout=30)
    with connected(server := Scripted(str), concurrency=12) as served:
        server.fault = lambda _, body: (together.wait() and None) or None if body.get("max_tokens") == 5 else None
        assert len(_texts(served)) == 60


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ((429, {"error": {"message": f"No more for {KEY}", "code": "insufficient_quota"}}), "quota"),
        ((402, {"error": {"message": "Add credits"}}), "quota"),
        ((401, {"error": {"message": f"Incorrect API key: {KEY[:9]}***"}}), "OPENAI_API_KEY"),
        ((403, {"error": {"message": f"{KEY} may not use this model"}}), "may not use"),
    ],
)
def test_a_spent_quota_or_a_wrong_key_stops_at_once_and_hides_the_key(reply, advice):
    with (
        connected(server := Scripted(str, key=KEY), key=KEY) as served,
        pytest.raises(ModelError, match=advice) as error,
    ):
        server.fault = lambda *_: reply
        _texts(served)
    assert len(server.sent()) <= 4 and KEY[:9] not in str(error.value)


def test_an_outage_pauses_and_what_was_answered_is_not_asked_again(hasty, monkeypatch):
    monkeypatch.setattr(client, "_PATIENCE", 0.1)
    with connected(server := Scripted(str)) as served:
        server.fault = lambda _, body: DROP if not "000" <= body.get("prompt", "") < "030" else None
        with pytest.raises(RetryLaterError, match="does not answer"):
            _texts(served)
        server.fault = lambda *_: None
        server.requests.clear()
        assert _texts(served) == [request.context[0] for request in REQUESTS]
    assert min(body["prompt"] for body in server.sent("v1/completions")) == "030"


def test_a_request_that_always_fails_on_a_sound_server_ends_the_job(hasty):
    with connected(server := Scripted(str)) as served, pytest.raises(ModelError, match=r"one request.*cannot parse"):
        server.fault = lambda _, body: (500, {"error": "cannot parse"}) if body.get("prompt") == "007" else None
        _texts(served)
