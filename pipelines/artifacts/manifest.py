"""The file beside a prediction that says how it was made, and how to make it again."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from nextstop.data.grid import Grid
from nextstop.data.io.documents import Document
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import TableInput, is_path
from nextstop.models.base import MODEL_FILE, SavedModel
from nextstop.models.forecaster import Request
from nextstop.pipelines.artifacts.guard import Target, holds
from nextstop.pipelines.artifacts.outputs import table_target
from nextstop.pipelines.artifacts.parts import output_sha256
from nextstop.pipelines.artifacts.resuming import is_unfinished


class Input(BaseModel, frozen=True):
    path: str | None
    """None for a table that was in memory."""
    sha256: str
    """Of the records that the model saw and the slots asked, whatever their format and order."""

    @classmethod
    def of(cls, given: TableInput, sha256: str) -> Self:
        return cls(path=Location.of(given).absolute if is_path(given) else None, sha256=sha256)


class Manifest(Document):
    describes = "a prediction that `nextstop predict` wrote"

    format_version: int = 2
    nextstop_version: str
    input: Input
    reading: ReadOptions
    grid: Grid
    days: int | None
    start: str | None
    request: Request
    model: str
    settings: dict[str, Any]
    seed: int
    has_weights: bool
    """Whether the fitted model is in a folder beside the output."""
    output_sha256: str
    notes: Mapping[str, int]
    stale_users: list[int | str] = []
    """The ids of those who were last seen long before the forecast begins."""
    was_fitted_earlier: bool = False
    """Whether the model had learned before this run, and so perhaps from the predicted days."""
    training_sketch: str | None = None

    @classmethod
    def beside(cls, output: Location) -> Self:
        return cls.read(manifest_of(output))

    @classmethod
    def if_current(cls, predictions: TableInput) -> Self | None:
        """The manifest beside a file of predictions, unless it has none or has since changed."""
        if not (is_path(predictions) and manifest_of(output := Location.of(predictions)).is_file()):
            return None
        manifest = cls.beside(output)
        return manifest if manifest.output_sha256 == output_sha256(output) else None


def forecast_targets(output: Location, is_named: bool) -> list[Target]:
    """A forecast and the files beside it. `is_named` says that the user chose its name."""
    return [
        table_target(output, None if is_named else _is_forecast, parts=True),
        Target.of_document(manifest_of(output), Manifest),
        Target.of_document(model_folder_of(output) / MODEL_FILE, SavedModel),
    ]


def _is_forecast(file: Location) -> bool:
    # An interrupted run may have written the file, and not yet its manifest.
    is_described = holds(manifest_of(file), Manifest) and bool(Manifest.if_current(file))
    return is_described or is_unfinished(file.sibling(""))


def manifest_of(output: Location) -> Location:
    return output.sibling(f"{output.name}.manifest.json")


def model_folder_of(output: Location) -> Location:
    """Where the fitted model is kept, if it has weights, so that `explain` need not fit again."""
    return output.sibling(f"{output.name}.model")
