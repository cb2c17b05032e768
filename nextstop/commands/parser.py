"""The parser, built by Typer from the table of commands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any, cast

import typer

from nextstop.commands.flags import Flag
from nextstop.commands.table import COMMANDS, Command
from nextstop.errors import InputError, unknown_name

Arguments = dict[str, Any]
"""The flags that the user gave, by keyword."""


def program(commands: Mapping[str, Command], run: Callable[[str, Arguments], Any]) -> typer.Typer:
    """A program that calls `run` with a command's name and its arguments."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for name, command in commands.items():
        app.command(name, help=command.help)(_callback(command, partial(run, name)))
    return app


def parse(words: Sequence[str]) -> tuple[str, Arguments]:
    """The name and the arguments of a command, such as `["predict", "city.csv", "--days", "7"]`."""
    if not words or words[0] not in COMMANDS:
        raise InputError(unknown_name("command", "".join(words[:1]), list(COMMANDS)))
    parser = typer.main.get_command(program(COMMANDS, lambda *parsed: parsed))
    try:
        parsed = parser.main(list(words), "nextstop", standalone_mode=False)
    except typer.TyperException as error:
        raise InputError(f"{words[0]}: {cast(Any, error).format_message()}") from None
    if not isinstance(parsed, tuple):  # It has printed its help.
        raise SystemExit(parsed)
    return parsed


def _callback(command: Command, run: Callable[[Arguments], Any]) -> Callable[..., Any]:
    def callback(**values: Any) -> Any:
        return run({name: value for name, value in values.items() if value not in (None, [])})

    parameters = [_parameter(name, flag) for name, flag in command.flags.items()]
    callback.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _parameter(name: str, flag: Flag) -> Parameter:
    shown: dict[str, Any] = {"metavar": flag.metavar, "help": flag.help, "show_default": False}
    if flag.positional:
        details = typer.Argument(**shown)
    else:
        spelling = flag.spelling or f"--{name.replace('_', '-')}"
        details = typer.Option(spelling, rich_help_panel=flag.panel, **shown, **flag.options)
    default = Parameter.empty if flag.required else None
    annotation = Annotated[flag.type, details]  # type: ignore[name-defined]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
