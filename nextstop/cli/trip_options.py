"""The flags that say how to read trips, on top of those for any table."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from nextstop.cli.read_options import with_read_options

# fmt: off
_FLAGS = {
    "places": ("FILE", "A table place,lat,lng that locates stations or stops."),
    "place_features": ("FILE", "A table of numbers for places, such as points of interest."),
    "context": ("NAME,...", "Numeric columns for the networks to use, such as weather."),
    "gap_minutes": ("MINUTES", "A longer silence ends a trip. Default: 20; 120 for named places."),
    "stay_minutes": ("MINUTES", "So does staying this long. Default: 20."),
    "stay_meters": ("METERS", "How far one may move during a stay. Default: 200."),
}
# fmt: on


def with_trip_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `TripKeywords` in place of its parameter `reading`."""

    @wraps(command)
    def run(reading: dict[str, Any], **arguments: Any) -> None:
        own = {name: arguments.pop(name) for name in _FLAGS}
        command(**arguments, reading=reading | own)

    ps = list(inspect.signature(command).parameters.values()) + [
        inspect.Parameter(
            n,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[str | None, typer.Option(metavar=m, help=h)],
        )
        for n, (m, h) in _FLAGS.items()
    ]
    run.__signature__ = inspect.Signature(ps)  # type: ignore[attr-defined]
    return with_read_options(run)
