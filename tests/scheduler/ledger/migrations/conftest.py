import pytest

from evalq.scheduler.ledger.migrations import repairs
from tests import inprocess


@pytest.fixture
def upgrade():
    """Treats the home's data as that of an earlier release."""

    def repair():
        with inprocess.ledger() as ledger, ledger.write() as db:
            repairs.repair(db)

    return repair
