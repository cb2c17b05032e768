"""Which arguments of a submitted command are paths, and what the command does with each."""

import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from nextstop.errors import InputError
from nextstop.pipelines.tasks.model_loading import registered_name

Role = Literal["input", "output", "config"]

COMMANDS = {"predict": 0, "train": 1, "tune": 1, "backtest": 0, "destinations": 0}
"""How many of each command's positional arguments come before its inputs."""
SWITCHES = {"--gpu", "--json", "--restart", "--hold-back", "--no-hold-back", "--help"}
"""The flags that take no value."""
ROLES: dict[str, Role] = {
    "--out": "output",
    "--recovered": "output",
    "--model": "input",
    "--history": "input",
    "--places": "input",
    "--place-features": "input",
    "--config": "config",
    "--space": "config",
}


class Argument(NamedTuple):
    flag: str | None
    """None for a positional argument."""
    value: str | None
    """None for a switch."""
    role: Role | None
    """None for anything but a path."""


def parse(command: Sequence[str]) -> list[Argument]:
    """The arguments after the command's name."""
    if not command or command[0] not in COMMANDS:
        raise InputError(f"a job is one of {', '.join(COMMANDS)}, with its arguments, after `--`.")
    arguments, names_left = [], COMMANDS[command[0]]
    for flag, value in _pairs(iter(command[1:])):
        if flag == "--address":
            raise InputError("a job uses the cluster that it runs on. Give --address before `--`.")
        if flag == "--workers" and not str(value).isdecimal():
            raise InputError(f"--workers is {value}. Give 0 or more.")
        role = ROLES.get(flag) if flag else None if names_left > 0 else "input"
        names_left -= flag is None
        if value is None or (flag == "--model" and _names_a_model(value)):
            role = None
        arguments.append(Argument(flag, value, role))
    return arguments


def words(name: str, arguments: Sequence[Argument]) -> list[str]:
    """The command again, in a form where no value can be taken for a flag."""
    flags = [flag if value is None else f"{flag}={value}" for flag, value, _ in arguments if flag]
    return [name, *flags, "--", *(str(value) for flag, value, _ in arguments if not flag)]


def _pairs(remaining: Iterator[str]) -> Iterator[tuple[str | None, str | None]]:
    for word in remaining:
        flag, sign, value = word.partition("=")
        if word == "--":
            yield from ((None, rest) for rest in remaining)
        elif not word.startswith("--"):
            yield None, word
        elif sign or flag in SWITCHES:
            yield flag, value if sign else None
        elif (following := next(remaining, None)) is None:
            raise InputError(f"{flag} needs a value.")
        else:
            yield flag, following


def _names_a_model(value: str) -> bool:
    """A misspelt name counts too, so that the job suggests the right one."""
    return bool(registered_name(value)) or not ("/" in value or os.path.isdir(value))
