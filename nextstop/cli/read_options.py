"""The flags that say how to read a table, which every command that reads one shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

# fmt: off
_FLAGS = {
    "timezone": ("ZONE", "Where the people live, such as Europe/Zurich. UTC times need it."),
    "columns": ("ROLE=NAME,...", "Your names for uid, time, lat, lng, geometry, or d, t, x, y."),
    "cell_meters": ("METERS", "The side of a grid cell. Default: 500."),
    "slot_minutes": ("MINUTES", "The length of a time slot. Default: 30."),
    "date_order": ("ORDER", "day-first or month-first, for dates such as 04/10/2012."),
    "coordinates": ("KIND", "What x and y are: degrees, cells, or a system such as EPSG:2056."),
    "area": ("S,W,N,E", "Keep only the GPS points in this box, given in degrees."),
    "grid_size": ("CELLS", "Cells along each side, for data in grid cells. Default: 200."),
    "encoding": ("NAME", "The encoding of a text file. Default: utf-8."),
}
# fmt: on


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these flags in place of its parameter `reading: ReadOptions`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in _FLAGS}
        command(**arguments, reading=reading)

    own = inspect.signature(command).parameters.values()
    parameters = [p for p in own if p.name != "reading"] + list(map(_parameter, _FLAGS))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(name: str) -> inspect.Parameter:
    metavar, text = _FLAGS[name]
    flag = f"--{name.replace('_', '-')}"
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading")
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option]
    )
