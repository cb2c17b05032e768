"""The flags that several commands share."""

from typing import Annotated, Any, Literal

import typer

from nextstop.errors import InputError

Reading = dict[str, Any]
"""The reading flags that the user gave, as keywords."""
Data = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="A file or folder for each city.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Edition = Annotated[int, typer.Option(metavar="2025|2024", help="Of GEO-BLEU and DTW.")]
Objective = Annotated[
    Literal["geobleu", "accuracy", "distance"] | None,
    typer.Option(help="What to do well on. Default: geobleu for masked rows, else accuracy."),
]
From = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="DAY|DATE", help="Where --days begins. Later records are then hidden."
    ),
]
HiddenDays = Annotated[
    int | None,
    typer.Option(metavar="N", help="Days to hide. Default: 15, or a quarter of short data."),
]
Users = Annotated[
    int | None,
    typer.Option(metavar="N", help="Users to score. Default: 3,000; under masked, half at most."),
]
PrefixShare = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Of a trip's points to show. Default: a random number."),
]
MissingRate = Annotated[
    float | None, typer.Option(metavar="SHARE", help="Of trips' points to drop, such as 0.25.")
]

_MODEL, _COMPUTE = "Model", "Where to run"
Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|DIR",
        help="A model to fit first, or a folder from `train`.",
        rich_help_panel=_MODEL,
    ),
]
Config = Annotated[
    str | None,
    typer.Option(metavar="FILE.yaml", help="The model's settings.", rich_help_panel=_MODEL),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="One setting; overrides --config.",
        rich_help_panel=_MODEL,
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="Of all randomness.", rich_help_panel=_MODEL)]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="Ray workers; 0 for none. Default: every CPU, or none for a small job.",
        rich_help_panel=_COMPUTE,
    ),
]
Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="An existing Ray cluster.", rich_help_panel=_COMPUTE),
]
Gpu = Annotated[
    bool,
    typer.Option("--gpu", help="A GPU for each worker of a network.", rich_help_panel=_COMPUTE),
]


def settings_from(config: str | None, texts: list[str] | None) -> dict[str, Any]:
    """The settings that `--config` and `--set` give."""
    from nextstop.pipelines.tasks.model_loading import assignments

    return (read_yaml(config) if config else {}) | assignments(texts or [])


def read_yaml(path: str) -> dict[str, Any]:
    import yaml

    from nextstop.data.io.storage import Location

    try:
        found = yaml.safe_load(Location.of(path).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML: {error}") from error
    if not isinstance(found, dict):
        raise InputError(f"{path} should hold `name: value` lines.")
    return found
