import signal
import time

import pytest

from evalq.tasks.scorers import symbolic


@pytest.fixture
def comparing(monkeypatch):
    """Sets what happens before each comparison, under a limit of a fifth of a second."""
    gold, found = symbolic.parse("$1/2$")[:1], symbolic.parse("$0.5$")[:1]

    def verdict(delay):
        monkeypatch.setattr(symbolic, "SECONDS", 0.2)
        monkeypatch.setattr("math_verify.grader.sympy_expr_eq", lambda *_: delay() or True)
        return symbolic.verify(gold, found)

    return verdict


def test_time_without_the_processor_makes_no_answer_wrong(comparing, monkeypatch):
    monkeypatch.setattr(signal, "alarm", lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds / 50))
    assert comparing(lambda: time.sleep(0.3))


def test_a_comparison_that_never_ends_counts_as_unequal(comparing):
    def forever():
        while True:
            pass

    assert not comparing(forever)
