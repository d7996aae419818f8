"""The extractor of a Python program: the code that defines what is asked for, without the model's own examples."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from textwrap import dedent, indent

from evalq.tasks.scorers.answers import Answer

_FENCE = re.compile(r"(?:`{3,}|~{3,})(?:[ \t]*[\w+#-]*[ \t]*\r?\n|(?:python3?|py) (?=\w)|[ \t]*$|(?=[^\w`~]))")
_STARTS_CODE = re.compile(r"(?:async def|def|class|import|from|@\w+)\b")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MOST_TRIES = 60


def _parsed(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _programs_in(text: str) -> Iterator[str]:
    """The text if it is a program, and else its stretches that are: prose and a cut-off example fall away."""
    if _parsed(whole := dedent(text)):
        yield whole
        return
    lines, start, tries = whole.splitlines(keepends=True), 0, 0
    while (start := next((at for at in range(start, len(lines)) if _STARTS_CODE.match(lines[at])), -1)) >= 0:
        # A stretch ends only where a line starts at the margin, so a broken function is never cut down.
        ends = [at for at in range(start + 1, len(lines)) if lines[at][:1].strip()] + [len(lines)]
        end = start + 1
        for end in reversed(ends):
            if (tries := tries + 1) > _MOST_TRIES * 10:
                return
            if _parsed("".join(lines[start:end])):
                yield "".join(lines[start:end])
                break
        start = end


def pieces(reply: str) -> list[str]:
    """The texts between fences. A reply may lack its opening or its closing fence, so the prose is among them."""
    return [piece for piece in _FENCE.split(reply + "\n") if piece.strip()]


def _bound(node: ast.stmt) -> set[str]:
    """The names that a statement at the top of a program defines or changes."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.Expr):  # as in `table.append(1)`
        called = node.value.func if isinstance(node.value, ast.Call) else None
        return _used(called) if isinstance(called, ast.Attribute) else set()
    targets = (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
    nested = {each.name for each in ast.walk(node) if isinstance(each, _DEFINITIONS)}
    imported = {(each.asname or each.name).partition(".")[0] for each in ast.walk(node) if isinstance(each, ast.alias)}
    stored = {
        name.id
        for target in targets
        for name in ast.walk(getattr(target, "value", target))
        if isinstance(name, ast.Name)
    }
    return nested | imported | stored


def _used(node: ast.AST) -> set[str]:
    """The names that it reads from the top of the program. A function's own variables are not among them."""
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    own = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
    own |= (
        {each.id for each in names if isinstance(each.ctx, ast.Store)} if isinstance(node, _DEFINITIONS[:2]) else set()
    )
    shared = {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
    defaults = [
        d
        for each in ast.walk(node)
        if isinstance(each, ast.arguments)
        for d in (*each.defaults, *each.kw_defaults)
        if d
    ]
    return {each.id for each in names} - own | shared | {name for default in defaults for name in _used(default)}


def _needed(statements: Sequence[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """The statements on which these names depend."""
    size = 0
    while len(names) > size:
        size = len(names)
        names = names.union(*(_used(each) for each in statements if _bound(each) & names))
    return [each for each in statements if _bound(each) & names]


def program(reply: str, wanted: Collection[str]) -> str | None:
    """The last block that defines one of the `wanted` names, with what it needs from the others. None if none does."""
    blocks = [tree.body for piece in pieces(reply) for code in _programs_in(piece) if (tree := _parsed(code))]

    def defines(node: ast.stmt) -> bool:
        is_function = isinstance(node, _DEFINITIONS) or isinstance(getattr(node, "value", None), ast.Lambda | ast.Name)
        return is_function and bool(_bound(node) & set(wanted) if wanted else _bound(node))

    def is_example(node: ast.stmt, functions: set[str]) -> bool:
        is_main = isinstance(node, ast.If) and "__name__" in _used(node.test)
        calls = not isinstance(node, _DEFINITIONS) and not defines(node) and _used(node) & functions
        return isinstance(node, ast.Assert) or is_main or bool(calls)

    if not (main := next((block for block in reversed(blocks) if any(map(defines, block))), None)):
        return None
    entries = {name for node in main if defines(node) for name in _bound(node)}
    own = [node for node in main if not is_example(node, entries | {"print", "input"})]
    at, defined = blocks.index(main), {name for node in own for name in _bound(node)}
    others: list[ast.stmt] = []
    for block in (*reversed(blocks[:at]), *blocks[at + 1 :]):  # the nearest definition of a name counts
        fresh = [
            node for node in block if not (_bound(node) & defined or is_example(node, entries | {"print", "input"}))
        ]
        others, defined = [*fresh, *others], defined.union(*map(_bound, fresh))
    last = max(place for place, node in enumerate(own) if defines(node))
    roots = set(wanted).union(*(_used(node) | _bound(node) for node in own[: last + 1]))
    needed = _needed([*others, *own], roots)
    kept = [
        node
        for node in (*others, *own)
        if node in needed or node in own[:last] or (isinstance(node, ast.ImportFrom) and node.names[0].name == "*")
    ]
    kept.sort(key=lambda node: getattr(node, "module", "") != "__future__")
    try:
        return "\n".join(map(ast.unparse, kept)) + "\n"
    except RecursionError:
        return None


def completed(start: str, reply: str, entry_point: str) -> str | None:
    """The program that `start` begins, given the whole function or only its body."""
    if whole := program(reply, [entry_point]):
        futures = re.findall(r"(?m)^from __future__ import .*\n", whole)  # Python takes these only at the top
        head = start if _parsed(start) else f"{start.rstrip()}\n    pass\n"
        return "".join([*futures, head, "\n", whole.removeprefix("".join(futures))])
    for piece in pieces(reply):
        # A server that splits off a thought also strips the indent of the body's first line.
        for body in (piece, "    " + piece.lstrip(), indent(piece, "    ")):
            if re.search(r"\b(?:return|yield)\b", body) and body.lstrip("\r\n")[:1] in " \t":
                found = program(start + body, [entry_point])
                if found and found != program(start, [entry_point]) and _compiles(found):
                    return f"{start}\n{found}"
    return None


def _compiles(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(compile(code, "solution", "exec"))
    except (SyntaxError, ValueError):
        return False


def read(output: str, accepted: Sequence[str]) -> Answer | None:
    """Two programs are equal if they differ only in layout and comments. To run one, a task needs a scorer."""
    found = program(output, ())
    if found is None:
        fenced = pieces(output) if _FENCE.search(output + "\n") else [output]
        found = next(
            (ast.unparse(tree) + "\n" for piece in reversed(fenced) if (tree := _parsed(dedent(piece))) and tree.body),
            None,
        )
    golds = [program(gold, ()) or ((tree := _parsed(gold)) and ast.unparse(tree) + "\n") for gold in accepted]
    return Answer(found, found, found in golds) if found else None
