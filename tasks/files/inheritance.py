"""How tasks share fields: `tasks` (a family in one file), `extends` (a built-in task) and the variants of one task.

A null removes an inherited field. It stays in the mapping until the fields are checked.
"""

from collections.abc import Mapping
from typing import Any

Fields = dict[str, Any]
VARIANTS = ("few_shot", "chat", "harness")


def merged(base: Fields, changes: Fields) -> Fields:
    """Mappings merge name by name. Any other value takes the old one's place."""
    both = [name for name, value in changes.items() if isinstance(value, dict) and isinstance(base.get(name), dict)]
    return base | changes | {name: merged(base[name], changes[name]) for name in both}


def members(file: Fields, name: str) -> dict[str, Fields]:
    """The tasks of a file: those under `tasks`, each with the fields beside it, or else the file alone as `name`."""
    shared = {field: value for field, value in file.items() if field != "tasks"}
    return {member: merged(shared, fields or {}) for member, fields in (file.get("tasks") or {name: {}}).items()}


def extended(fields: Fields, built_in: Mapping[str, Fields]) -> Fields:
    """What a task sets holds in the variants that it inherits too, and inherited `data` never mixes with its own."""
    if not fields.get("extends"):
        return fields
    replaced = fields.keys() - {"variables", *VARIANTS}
    replaced |= {"match", "extract"} if replaced & {"match", "extract"} else set()  # each takes the other's place
    variables = {"variables": fields["variables"]} if "variables" in fields else {}

    def inherited(section: Fields) -> Fields:
        return merged({name: value for name, value in section.items() if name not in replaced}, variables)

    base = inherited(extended(built_in[fields["extends"]], built_in))
    return merged(base | {name: inherited(base[name]) for name in VARIANTS if base.get(name)}, fields)
