"""lm-eval's task files as plain data. Reading one follows its `include`, and runs none of its code."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from evalq.errors import InputError, describe
from evalq.tasks.data.text import check_file
from evalq.tasks.data.yaml_file import MAX_YAML_BYTES

Config = dict[str, Any]
_MAX_BYTES = 16 << 20
_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Function:
    """What a `!function` tag names."""

    module: str
    """The path of a Python file, or the name of an installed module."""
    name: str

    @property
    def in_file(self) -> bool:
        return self.module.endswith(".py")


def top_fields(path: Path) -> set[str]:
    """The names at the top of a YAML file. There are none if it cannot be read, which its own reader then explains."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader) if path.stat().st_size <= MAX_YAML_BYTES else None
    except (OSError, yaml.YAMLError, ValueError, OverflowError, RecursionError):
        return set()
    return {str(key.value) for key, _ in root.value} if isinstance(root, yaml.MappingNode) else set()


def is_lm_eval_file(path: Path) -> bool:
    fields = top_fields(path) if path.is_file() else set()
    return bool(fields & {"task", "include", "doc_to_text", "dataset_path", "output_type"}) and not fields & {
        "shape",
        "extends",
        "tasks",
    }


def _parse(text: str | bytes, function: Callable[[str, str], Function]) -> Any:
    class Loader(_LOADER):  # type: ignore[misc]
        pass

    Loader.add_constructor("!function", lambda _, node: function(*str(node.value).rpartition(".")[::2]))
    return yaml.load(text, Loader)


class Reader:
    """Reads task files, and each file that they include only once."""

    def __init__(self) -> None:
        self._read: dict[Path, Config] = {}

    def __call__(self, path: Path, including: tuple[Path, ...] = ()) -> Config:
        path = path.resolve()
        if path in including:
            raise InputError(f'{path} includes itself. Remove that "include".')
        if path not in self._read:
            own, merged = self._own(path), Config()
            for name in listed(own.pop("include", None)):
                merged |= self(path.parent / str(name), (*including, path))
                merged.pop("task_list", None)
            self._read[path] = merged | own
        return self._read[path]

    @staticmethod
    def _own(path: Path) -> Config:
        def function(module: str, name: str) -> Function:
            if not module:
                raise InputError(f'{path} has "!function {name}". Write it as MODULE.{name}.')
            file = path.parent / f"{module.replace('.', '/')}.py"
            return Function(str(file.resolve()) if file.exists() else module, name)

        check_file(path, _MAX_BYTES)
        try:
            config = _parse(path.read_bytes(), function)
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{path} is not valid YAML ({describe(error)}). Fix it.") from None
        if not isinstance(config, dict):
            raise InputError(f"{path} is not a task file of lm-eval, which is a mapping. Fix it, or move it away.")
        return config


def listed(value: Any) -> list[Any]:
    """A field that takes one value or a list of them, as a list."""
    return value if isinstance(value, list) else [value] if value else []


def with_functions(value: Any, change: Callable[[Function], Any]) -> Any:
    """A copy of a config, with `change(function)` in the place of each function."""
    if isinstance(value, dict):
        return {key: with_functions(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_functions(each, change) for each in value]
    return change(value) if isinstance(value, Function) else value


def functions_of(config: Config) -> list[Function]:
    found: list[Function] = []
    with_functions(config, found.append)
    return found


def to_text(config: Config) -> str:
    """A config as it is stored. YAML keeps the order and the types of keys, which canonical JSON would not."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    Dumper.add_representer(Function, lambda out, each: out.represent_scalar("!function", f"{each.module}.{each.name}"))
    return yaml.dump(config, Dumper=Dumper, sort_keys=False)


def from_text(text: str) -> Config:
    return dict(_parse(text, Function))
