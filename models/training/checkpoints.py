"""Track a training run's progress, and checkpoint it so that it can resume after a kill."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import Any, Self

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from nextstop.data.io.documents import Document
from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.models.training.plan import TrainingPlan

CHECKPOINTS = "checkpoints"
CHECKPOINT_FILE = "checkpoint.json"
METRICS_FILE = "metrics.csv"
ERROR = "validation_error"


class EpochLog(BaseModel):
    """One training unit's metrics, with an entry for each finished epoch."""

    epochs: list[dict[str, float]] = []

    @property
    def latest(self) -> int:
        return len(self.epochs)

    @property
    def best(self) -> int:
        """The first epoch with the lowest validation error; without validation, the latest."""
        errors = [measures[ERROR] for measures in self.epochs if ERROR in measures]
        return errors.index(min(errors)) + 1 if errors else self.latest


class Checkpoint(Document):
    """`checkpoint.json`. It is written after the states that it refers to."""

    describes = "a training checkpoint"

    format_version: int = 2
    model: str
    settings: dict[str, Any]
    seed: int
    """With the number of the next epoch, the whole random state."""
    data_digest: str
    lessons: dict[str, EpochLog]


@dataclass(eq=False)
class TrainingState:
    """Each unit's metrics, and its modules and optimisers at its best and latest epochs."""

    record: Checkpoint
    states: dict[tuple[str, int], dict[str, Tensor]] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: TrainingPlan, folder: Location | None) -> Self:
        """Load the state of the run in `folder`, or start a new one."""
        progress = cls(_find_checkpoint(plan, folder))
        if folder is not None:
            for kept in progress._epochs_to_keep():
                file = folder / CHECKPOINTS / _state_file(*kept)
                try:
                    progress.states[kept] = safetensors.torch.load(file.read_bytes())
                except safetensors.SafetensorError as error:
                    raise InputError(
                        f"{file} is damaged. Use --restart to start afresh."
                    ) from error
        return progress

    def add(self, unit: str, measures: dict[str, float], state: dict[str, Tensor]) -> None:
        history = self.record.lessons[unit]
        history.epochs.append(measures)
        self.states[unit, history.latest] = state
        self.states = {kept: self.states[kept] for kept in self._epochs_to_keep()}

    def write(self, folder: Location, epoch: int) -> None:
        """Store the epoch just finished. The one before stays whole until this one is."""
        checkpoints = folder / CHECKPOINTS
        if epoch == 1:  # This marks the states that follow as ours, should the run be killed.
            unstarted = {unit: EpochLog() for unit in self.record.lessons}
            marker = self.record.model_copy(update={"lessons": unstarted})
            marker.write(checkpoints / CHECKPOINT_FILE)
        for (unit, saved), state in self.states.items():
            if saved == epoch:
                file = checkpoints / _state_file(unit, saved)
                file.write_bytes(safetensors.torch.save(state))
        (folder / METRICS_FILE).write_bytes(self._metrics().encode())
        self.record.write(checkpoints / CHECKPOINT_FILE)
        _delete_states(checkpoints, self.record.lessons, {_state_file(*k) for k in self.states})

    def _epochs_to_keep(self) -> set[tuple[str, int]]:
        histories = self.record.lessons.items()
        return {(name, epoch) for name, h in histories for epoch in (h.best, h.latest) if epoch}

    def _metrics(self) -> str:
        rows = [
            {"network": name, "epoch": epoch, **measures}
            for name, history in self.record.lessons.items()
            for epoch, measures in enumerate(history.epochs, 1)
        ]
        text = io.StringIO()
        columns = list(dict.fromkeys(column for row in rows for column in row))
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()


def discard_checkpoints(folder: Location) -> None:
    """Forget the run in `folder`. A model saved there stays until the next one replaces it."""
    if (file := folder / CHECKPOINTS / CHECKPOINT_FILE).is_file():
        units = Checkpoint.read(file).lessons
        _delete_states(folder / CHECKPOINTS, units, keep=set())
        file.delete()


def state_files(folder: Location) -> list[Location]:
    """The files in `folder` that are named like a training unit's saved states."""
    files = (folder / CHECKPOINTS).files()
    return [file for file in files if fnmatch(file.name, _state_file("*", "*"))]


def is_metrics(file: Location) -> bool:
    """Whether a run wrote this `metrics.csv`."""
    with file.open() as stream:
        return bool(re.match(rb"network,epoch,.*_loss,.*seconds\b", stream.read(4096)))


def _find_checkpoint(plan: TrainingPlan, folder: Location | None) -> Checkpoint:
    """Read the checkpoint in `folder`, which must match `plan`, or make one with no epochs."""
    fresh = Checkpoint(
        model=plan.model,
        settings=plan.settings.model_dump(mode="json"),
        seed=plan.seed,
        data_digest=plan.data_digest,
        lessons={unit.name: EpochLog() for unit in plan.units},
    )
    if folder is None or not (file := folder / CHECKPOINTS / CHECKPOINT_FILE).is_file():
        return fresh
    found = Checkpoint.read(file)
    if difference := _difference(found, fresh):
        raise InputError(
            f"{folder} holds a checkpoint of a run with {difference}. "
            "Choose another --out, or use --restart to discard that run."
        )
    return found


def _difference(found: Checkpoint, wanted: Checkpoint) -> str | None:
    # A setting that a later release added is not in an older checkpoint, and has its default.
    was = {"model": found.model, "seed": found.seed, **found.settings}
    now = {"model": wanted.model, "seed": wanted.seed, **wanted.settings}
    for name, value in was.items():
        if value != now.get(name):
            return f"{name}={value}, not {now.get(name)}"
    return None if found.data_digest == wanted.data_digest else "other data"


def _state_file(unit: str, epoch: int | str) -> str:
    return f"{unit}-epoch-{epoch}.safetensors"


def _delete_states(checkpoints: Location, units: Iterable[str], keep: set[str]) -> None:
    """Delete these units' states, half-written ones too, but not `keep` or anyone else's files."""
    checkpoints.delete_partials()
    ours = re.compile("|".join(_state_file(unit, r"\d+") for unit in units))
    for file in checkpoints.files():
        if ours.fullmatch(file.name) and file.name not in keep:
            file.delete()
