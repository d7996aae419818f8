"""Makes a command's flags from the model of the options."""

from collections.abc import Callable, Iterator
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, is_typeddict

from typer import Option

from evalq.cli.console import messages_of_the_api
from evalq.options.flags import flags_of, text_type

Json = Annotated[bool, Option("--json", help="Put only JSON on standard output.")]


def _flags(group: type) -> Iterator[Parameter]:
    for name, flag in flags_of(group).items():
        kind, word = text_type(group, name) | None, name.replace("_", "-")
        names = (flag.name or (f"--{word}/--no-{word}" if kind == bool | None else f"--{word}")).split()
        option = Option(*names, help=flag.help, metavar=flag.metavar, rich_help_panel=flag.panel, show_default=False)
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A command as Typer takes it: a parameter whose type is a group of options becomes one flag for each of them."""
    own = signature(command).parameters
    groups = {name: each.annotation for name, each in own.items() if is_typeddict(each.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for parameter, group in groups.items():
            texts = {name: (flag, given.pop(name)) for name, flag in flags_of(group).items()}
            values = {name: flag.read(text) for name, (flag, text) in texts.items() if text is not None}
            given[parameter] = {name: flags_of(group)[name].clean(value) for name, value in values.items()}
        with messages_of_the_api("evalq.config"):
            command(**given)

    parameters = [
        parameter
        for name, each in own.items()
        for parameter in (_flags(groups[name]) if name in groups else [each.replace(kind=Parameter.KEYWORD_ONLY)])
    ]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
