"""Threads keep to a CPU quota and, on a busy machine, soon stop spinning, unless the user says otherwise."""

import os
import subprocess

import pytest
import torch

from evalq.workers.children import spinning
from tests.support.servers import until


@pytest.mark.parametrize(
    ("given", "busy", "short"), [({}, True, True), ({}, False, False), ({"OMP_WAIT_POLICY": "active"}, True, False)]
)
def test_spinning_is_cut_short_on_a_busy_machine_unless_the_user_has_a_policy(monkeypatch, given, busy, short):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(spinning, "machine_is_busy", lambda: busy)
    spinning.shorten_if_busy()
    assert ("GOMP_SPINCOUNT" in os.environ) == short


def test_another_program_that_computes_is_seen():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as other:
        try:
            assert until(lambda: other.pid in spinning._others_running())
        finally:
            other.kill()


@pytest.mark.parametrize(("quota", "asked", "expected"), [(2, "", [2]), (64, "", [8]), (2, "8", [])])
def test_threads_keep_within_the_quota(monkeypatch, quota, asked, expected):
    monkeypatch.setattr(pytest.importorskip("loky"), "cpu_count", lambda: quota)
    from evalq.workers.engine.hardware import threads

    chosen = []
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    threads.keep_within_quota()
    assert chosen == expected
