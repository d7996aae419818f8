"""Brings a ledger to this version's schema, with Alembic."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from evalq.errors import InputError
from evalq.scheduler.ledger.migrations import views

VERSION_TABLE = "evalq_version"
_REPAIRED = "0007"
"""The first revision whose data needs none of `repairs`."""


def upgrade(db: sa.Connection, name: str) -> bool:
    """Upgrade inside the caller's transaction, so whole or not at all. Returns whether a secret was cleared."""
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}).get_current_revision()
    if found is not None and found not in known:
        raise InputError(f"The ledger at {name} was written by a newer evalq (schema {found}). Upgrade evalq here.")
    views.drop(db)
    command.upgrade(config, "head")
    views.create(db)
    if found is None or found >= _REPAIRED:
        return False
    from evalq.scheduler.ledger.migrations import repairs

    return repairs.repair(db)
