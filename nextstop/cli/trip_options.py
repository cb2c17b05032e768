"""The flags that say how to read trips, on top of those for any table."""

from nextstop.cli.read_options import Command, with_flags, with_read_options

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


def with_trip_options(command: Command) -> Command:
    """Give a command the flags of `TripKeywords` in place of its parameter `reading`."""
    return with_read_options(with_flags(_FLAGS, "Reading trips")(command))
