"""How many threads torch computes with."""

import os

import loky
import torch


def keep_within_quota() -> None:
    """torch takes a thread for each of the machine's cores, whatever its container's CPU quota. A user's own wins."""
    if not (os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")):
        torch.set_num_threads(min(torch.get_num_threads(), loky.cpu_count()))
