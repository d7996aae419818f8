"""Made-up training runs, evaluated with the costless model."""

from pathlib import Path

import evalq
from tests import inprocess
from tests.support.costless import checkpoint


def trained(run, skills):
    """Saves a checkpoint for each step."""
    return [checkpoint(Path(run, f"checkpoint-{step}"), skill=s, of=f"{run} {step}") for step, s in skills.items()]


def evaluate(model, **options):
    return inprocess.evaluate(model, **{"task": "lambada", "k": 0} | options)


def names(*given, **filters):
    return [model.name for model in evalq.models(*given, **filters)]
