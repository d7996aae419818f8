import pytest

from tests.support import lm_eval_oracle
from tests.tasks.harness import team


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return team.write(tmp_path_factory.mktemp("lm-eval") / "team")


@pytest.fixture
def built_here(folder, monkeypatch):
    """Tasks are built in the test's own process, and `datasets` keeps its files beside them."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", folder.parent / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    with lm_eval_oracle.in_this_process():
        yield
