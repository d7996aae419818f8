import json
from functools import partial

import pytest

from evalq.scheduler.ledger import leases
from evalq.settings import Settings
from evalq.submitting import submitter
from evalq.workers.backends import backend_named
from evalq.workers.backends.base import Setup
from tests import inprocess
from tests.support import synthetic


@pytest.fixture
def run(user, capsys):
    with inprocess.as_user(user):
        yield partial(inprocess.command, capsys)


@pytest.fixture
def instances(run):
    return lambda job: [json.loads(line) for line in run("show", job.key, "--json")[0].splitlines()]


@pytest.fixture
def evaluate(run):
    """Submits, and works the jobs off in this process with their real back end. Gives the status."""
    models = {}

    def load(lease):
        ref, settings = lease.model, Settings.load()
        with inprocess.ledger() as ledger:
            locations = leases.locations_of(ledger, ref.fingerprint)
        if (key := (ref, locations[0].origin)) not in models:
            setup = Setup("cpu", str(settings.cache), plain_path=False, concurrency=2)
            models[key] = backend_named(ref.backend).load(ref, locations, setup, print).model
        return models[key]

    def evaluated(model, **options):
        submission = submitter.submit(model, **options)
        with inprocess.ledger() as ledger:
            synthetic.work_off(ledger, load)
        return submission.status()

    yield evaluated
    for (ref, _), model in models.items():
        if ref.backend == "openai":
            model.close()
