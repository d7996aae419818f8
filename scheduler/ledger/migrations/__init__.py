"""Brings a ledger to this version's schema, with Alembic."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from evalq.errors import InputError

VERSION_TABLE = "evalq_version"


def upgrade(db: sa.Connection, name: str) -> None:
    """Runs inside the caller's transaction, so a ledger is upgraded whole or not at all."""
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = MigrationContext.configure(db, opts={"version_table": VERSION_TABLE}).get_current_revision()
    if found is not None and found not in known:
        raise InputError(f"The ledger at {name} was written by a newer evalq (schema {found}). Upgrade evalq here.")
    command.upgrade(config, "head")
