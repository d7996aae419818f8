"""Compiles a task's Jinja templates, and fills them from a row."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalq.errors import describe
from evalq.tasks.data.splits import Row
from evalq.tasks.files.filters import FILTERS

_Program = Callable[[dict[str, Any]], Any]


@dataclass(frozen=True, eq=False)
class Template:
    field: str
    source: str
    kind: Literal["text", "optional", "list", "json", "variable", "values", "pattern"] = "text"
    """An `optional` text may be null. A `list` that is one `{{ expression }}` may give several texts, and such a
    `variable` any value. `values` leaves out the template's own words.

    A `json` one gives its value as JSON text.
    A `pattern` is a regular expression. It is only compiled, since that too can take any amount of memory.
    """


class Refusal(Exception):
    """What is wrong with a template, and the next step."""


class _Null(Refusal):
    pass


class _Environment(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, finalize=_printed, keep_trailing_newline=True, optimized=False)
        del self.filters["random"], self.globals["lipsum"]  # a task gives the same prompts every time
        self.filters.update(FILTERS)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field called `items` or `values` comes before the method of that name."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def unsafe_undefined(self, obj: Any, attribute: str) -> Undefined:
        raise SecurityError(attribute)


def _printed(value: object) -> str:
    if isinstance(value, (str, int, float, Undefined)):
        return str(value)
    if value is None:
        raise _Null('a value is null. Fill it in, or write `{{ name or "" }}`.')
    if callable(value):
        raise Refusal("it prints a function. Call it, with ().")
    raise Refusal("it prints a list or a mapping. Pick one item, or use `| join`.")


class _Names(dict[str, Any]):
    """What a template sees of one row. A variable is computed when it is first used, so their order is free."""

    variables: Mapping[str, _Program]

    def __contains__(self, name: object) -> bool:
        return name in self.variables or dict.__contains__(self, name)

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self.variables[name](self))


class Renderer:
    def __init__(self) -> None:
        self._environment = _Environment()
        self._variables: dict[str, _Program] = {}
        self._programs: dict[Template, _Program] = {}

    def compile(self, template: Template) -> None:
        if template.kind == "pattern":
            return _check_pattern(template.source)
        tree = self._environment.parse(template.source)
        if template.kind == "values":
            for words in tree.find_all(nodes.TemplateData):
                words.data = " "
        constant = tree.find(nodes.Name) is None
        if expression := template.kind in ("list", "json", "variable") and _sole_expression(tree):
            tree = nodes.Template([nodes.Assign(nodes.Name("value", "store"), expression, lineno=1)], lineno=1)
        compiled = self._environment.from_string(tree)
        context = Context(self._environment, {}, None, compiled.blocks)  # `render` makes one each time, which is slow

        def run(names: dict[str, Any]) -> Any:
            context.parent, context.vars = names, {}
            text = "".join(compiled.root_render_func(context))
            value = context.vars["value"] if expression else text
            return list(value) if expression and isinstance(value, (tuple, range, Iterator)) else value

        once = cache(lambda: run({}))
        program: _Program = (lambda names: once()) if constant else run
        if template.kind == "variable":
            self._variables[template.field.removeprefix("variables.")] = program
        else:
            self._programs[template] = program
        return None

    def filler(self, row: Row) -> Callable[[Template], list[str]]:
        """Gives the texts of any compiled template for this row. A variable or a pattern has none."""
        names = _Names(self._environment.globals, row=row)
        names.update((name, value) for name, value in row.items() if name not in self._variables)
        names.variables = self._variables

        def texts(template: Template) -> list[str]:
            try:
                value = self._programs[template](names) if template in self._programs else []
            except _Null:
                if template.kind == "optional":
                    return []
                raise
            if template.kind == "json" and not isinstance(value, str | Undefined):
                return [json.dumps(value, ensure_ascii=False, default=_printed)]
            return [_printed(item) for item in value] if isinstance(value, list) else [_printed(value)]

        return texts


def _check_pattern(pattern: str) -> None:
    import regex  # type: ignore[import-untyped, unused-ignore]

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise Refusal(f"{pattern} is not a regular expression ({error}). Fix it.") from None


def _sole_expression(tree: nodes.Template) -> nodes.Expr | None:
    if len(tree.body) != 1 or not isinstance(output := tree.body[0], nodes.Output):
        return None
    parts = [part for part in output.nodes if not (isinstance(part, nodes.TemplateData) and part.data == "\n")]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], nodes.TemplateData) else None


def cause(error: Exception, row: Row) -> str:
    """Why a template failed, and the next step."""
    match error:
        case Refusal():
            return str(error)
        case TemplateSyntaxError():
            return f"it is not a valid template ({str(error.message).rstrip('.')}). Fix it."
        case SecurityError():
            return f"it reaches for {error}, which a template may not. Use the row's fields, filters and text methods."
        case UndefinedError():
            return f"{error}. The row has the fields {', '.join(list(row)[:30])}."
    return f"{describe(error).rstrip('.')}. Fix the template or the row."
