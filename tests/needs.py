"""What some tests need. Without it they skip, except in CI, where they fail."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    """A path in the folder of reference data beside the checkout."""
    path = ROOT.parent / "shared" / relative
    return path if path.exists() else lacking(f"needs the reference data {relative}")


def program(name, also=()):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, also)]))
    return found or lacking(f"needs the program {name}")
