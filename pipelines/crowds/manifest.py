"""The file beside a crowd that says how it was made."""

from typing import Any

from nextstop.data.grid import Grid
from nextstop.data.io.documents import Document
from nextstop.data.io.storage import Location


class CrowdManifest(Document):
    """`report` needs it for the grid."""

    describes = "a crowd that `nextstop crowd` wrote"

    format_version: int = 2
    nextstop_version: str
    grid: Grid
    first_day: int
    first_slot: int = 0
    days: int
    min_count: float
    stale_days: int
    model: str
    settings: dict[str, Any]
    seed: int
    output_sha256: str


def crowd_manifest_of(output: Location) -> Location:
    return output.sibling(f"{output.name}.crowd.json")
