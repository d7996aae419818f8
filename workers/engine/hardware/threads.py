"""How many threads torch computes with."""

import os

import loky
import torch


def keep_within_quota() -> None:
    """Limits torch's threads to the container's CPU quota, which torch ignores, unless the user has set them."""
    if not (os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")):
        torch.set_num_threads(min(torch.get_num_threads(), loky.cpu_count()))
