"""What a flag is, and the flags that several commands share."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

PathRole = Literal["input", "output", "model", "config"]


@dataclass(frozen=True)
class Flag:
    """One argument of a command. A flag that is not given takes its function's default."""

    metavar: str | None
    help: str
    type: Any = str
    _: KW_ONLY
    path: PathRole | None = None
    """What the command does with the path that it names, if it names one."""
    required: bool = False
    positional: bool = False
    spelling: str | None = None
    """The flag, where that does not follow from the function's keyword."""
    panel: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments of `typer.Option`."""


def switch(help: str, spelling: str | None = None) -> Flag:
    return Flag(None, help, bool, spelling=spelling)


def source(metavar: str, help: str, type: Any = str) -> Flag:
    """A positional argument that names what the command reads."""
    return Flag(metavar, help, type, path="input", required=True, positional=True)


def out(metavar: str, help: str) -> Flag:
    return Flag(metavar, help, path="output", required=True)


def _panel(title: str, **flags: Flag) -> dict[str, Flag]:
    return {name: replace(flag, panel=title) for name, flag in flags.items()}


CITIES = source("DATA...", "A file or folder for each city.", list[str])
JSON = switch("Print JSON, for programs.")
EDITION = Flag("2025|2024", "Of GEO-BLEU and DTW. Default: 2025.", int)
OBJECTIVE = Flag(
    None,
    "What to do well on. Default: geobleu for masked rows, else accuracy.",
    Literal["geobleu", "accuracy", "distance"],
)
START = Flag("DAY|DATE", "Where --days begins. Later records are then hidden.", spelling="--from")
SEED = Flag("N", "Of all randomness. Default: 0.", int, options={"min": 0})
DASHBOARD = Flag(
    "URL",
    "The cluster's dashboard, such as http://127.0.0.1:8265.",
    required=True,
    options={"envvar": "RAY_API_SERVER_ADDRESS"},
)
JOB = Flag("JOB", "As `submit` or `jobs list` names it.", required=True, positional=True)

HOLD_OUT = {
    "days": Flag("N", "Days to hide. Default: 15, or a quarter of short data.", int),
    "protocol": Flag(
        None,
        "Default: destinations for its models, masked for masked rows, else forecast.",
        Literal["masked", "forecast", "next-step", "destinations"],
    ),
    "users": Flag("N", "Users to score. Default: 3,000; under masked, half at most.", int),
    "prefix_share": Flag("SHARE", "Of a trip's points to show. Default: a random number.", float),
    "missing_rate": Flag("SHARE", "Of trips' points to drop, such as 0.25.", float),
    "edition": EDITION,
}
SETTINGS = _panel(
    "Model",
    config=Flag("FILE.yaml", "The model's settings.", path="config"),
    set=Flag("KEY=VALUE", "One setting; overrides --config.", list[str]),
    seed=SEED,
)
MODEL = _panel(
    "Model",
    model=Flag("NAME|DIR", "A model to fit first, or a folder from `train`.", path="model"),
    **SETTINGS,
)
COMPUTE = _panel(
    "Where to run",
    workers=Flag("N", "Ray workers; 0 for none. Default: every CPU, or none for a small job.", int),
    address=Flag("HOST:PORT", "An existing Ray cluster."),
    gpu=switch("A GPU for each worker of a network."),
)
READING = _panel(
    "Reading",
    timezone=Flag("ZONE", "One clock for all, such as Europe/Zurich. Default: by position."),
    times_in=Flag(
        "ZONE", "The zone of times without one, or with a false +00:00: UTC, say, or local."
    ),
    columns=Flag("ROLE=NAME,...", "Your names for uid, time, lat, lng, geometry, or d, t, x, y."),
    cell_meters=Flag("METERS", "The side of a grid cell. Default: 500."),
    slot_minutes=Flag("MINUTES", "The length of a time slot. Default: 30."),
    date_order=Flag("ORDER", "day-first, month-first or year-first, for dates such as 04/10/12."),
    coordinates=Flag("KIND", "What x and y are: degrees, cells, or a system such as EPSG:2056."),
    area=Flag("S,W,N,E", "Keep only the GPS points in this box, given in degrees."),
    grid_size=Flag("CELLS", "Cells along each side, for data in grid cells. Default: 200."),
    encoding=Flag("NAME", "The encoding of a text file. Default: utf-8."),
)
TRIP_READING = READING | _panel(
    "Reading trips",
    places=Flag("FILE", "A table place,lat,lng that locates stations or stops.", path="input"),
    place_features=Flag("FILE", "Numbers for places, such as points of interest.", path="input"),
    context=Flag("NAME,...", "Numeric columns for the networks to use, such as weather."),
    gap_minutes=Flag("MINUTES", "A longer silence ends a trip. Default: 20; 120 for named places."),
    stay_minutes=Flag("MINUTES", "So does staying this long. Default: 20."),
    stay_meters=Flag("METERS", "How far one may move during a stay. Default: 200."),
)
