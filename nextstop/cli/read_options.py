"""The flags that say how to read a table, which every command that reads one shares."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

Command = Callable[..., None]

# fmt: off
_FLAGS = {
    "timezone": ("ZONE", "Where the people live, such as Europe/Zurich. UTC times need it."),
    "columns": ("ROLE=NAME,...", "Your names for uid, time, lat, lng, geometry, or d, t, x, y."),
    "cell_meters": ("METERS", "The side of a grid cell. Default: 500."),
    "slot_minutes": ("MINUTES", "The length of a time slot. Default: 30."),
    "date_order": ("ORDER", "day-first, month-first or year-first, for dates such as 04/10/12."),
    "coordinates": ("KIND", "What x and y are: degrees, cells, or a system such as EPSG:2056."),
    "area": ("S,W,N,E", "Keep only the GPS points in this box, given in degrees."),
    "grid_size": ("CELLS", "Cells along each side, for data in grid cells. Default: 200."),
    "encoding": ("NAME", "The encoding of a text file. Default: utf-8."),
}
# fmt: on


def with_flags(flags: Mapping[str, tuple[str, str]], panel: str) -> Callable[[Command], Command]:
    """A decorator that gives a command these flags, each a metavar and its help.

    Those that the user gives reach it as the dictionary `reading`. Such decorators stack.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(reading: Mapping[str, str] | None = None, **arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            command(**arguments, reading={**(reading or {}), **given})

        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.name != "reading"]
        parameters += [_parameter(name, *flags[name], panel) for name in flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, metavar: str, text: str, panel: str) -> inspect.Parameter:
    flag = f"--{name.replace('_', '-')}"
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option]
    )


with_read_options = with_flags(_FLAGS, "Reading")
