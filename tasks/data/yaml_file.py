"""YAML files of bounded size. Every value stays text, so that `no` and `007` are read as they are written."""

from pathlib import Path
from typing import Any

import yaml

from evalq.errors import InputError
from evalq.tasks.data.text import check_file, text_lines

MAX_YAML_BYTES = 256 << 10
MAX_EXPANDED_CHARACTERS = 1_000_000
MAX_DEPTH = 20
_NODE_CHARACTERS = 10  # what a list, a mapping or an empty value counts for
_QUOTE = 'A value that starts with {{ or holds ": " needs quotes around it.'


def read_yaml(path: Path) -> Any:
    """Mappings, lists and strings, with `None` for `null` and for a value that is left out."""
    check_file(path, MAX_YAML_BYTES)
    try:
        root = yaml.compose("".join(text_lines(path)), yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path} is nested over the limit of {MAX_DEPTH} levels. Flatten it.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces." if "\\t" in str(error.problem) else f"Check its indentation. {_QUOTE}"
        raise InputError(f"Line {line} of {path} is not valid YAML ({error.problem}). {advice}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid YAML ({str(error).splitlines()[0]}). Remove that character.") from None
    return None if root is None else _Builder(path).value(root, 0)


class _Builder:
    """Expands aliases, and stops as soon as the result is too large."""

    def __init__(self, path: Path) -> None:
        self._path, self._left = path, MAX_EXPANDED_CHARACTERS

    def _refusal(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"Line {node.start_mark.line + 1} of {self._path} {problem}")

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._left -= _NODE_CHARACTERS + len(node.value)
        if self._left < 0:
            raise self._refusal(node, f"expands past {MAX_EXPANDED_CHARACTERS:,} characters. Use fewer aliases.")
        if depth > MAX_DEPTH:
            raise self._refusal(node, f"is nested over the limit of {MAX_DEPTH} levels. Flatten it.")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise self._refusal(node, f"has the tag {node.tag}. No code is run from YAML: write a plain value.")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null") else self._text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        mapping = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refusal(key, f"has a name that is not text. {_QUOTE}")
            if key.value in mapping:
                raise self._refusal(key, f'sets "{key.value}" a second time. Keep one.')
            mapping[self._text(key)] = self.value(value, depth + 1)
        return mapping

    @staticmethod
    def _text(node: yaml.ScalarNode) -> str:
        """JSON writers escape an emoji as two surrogates, which PyYAML leaves apart."""
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
