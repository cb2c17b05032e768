"""A search's folder: `search.json`, which is all its state, and the two files made from that."""

from typing import Any, Literal, Self

import pyarrow as pa
import yaml
from pydantic import BaseModel

from nextstop.data.io.documents import Document
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.writing import write_tables
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import Target
from nextstop.pipelines.tuning.space import Space, Value

SEARCH_FILE = "search.json"
TRIALS_FILE = "trials.csv"
BEST_FILE = "best.yaml"
DEFAULTS = 1
"""The number of the trial that has the settings which the user would have had without a search."""


class Trial(BaseModel, frozen=True, extra="forbid"):
    number: int
    status: Literal["finished", "pruned", "failed"]
    settings: dict[str, Value]
    """The searched ones."""
    scores: dict[str, float] = {}
    """Every measure on the validation period. Only a finished trial has them."""
    errors: list[float] = []
    """A network's lowest validation error so far, after each epoch."""
    seconds: float = 0.0
    cause: str | None = None


class Search(Document):
    """What is searched, on what, and the trials that have ended."""

    describes = "a search that `nextstop tune` wrote"

    format_version: int = 2
    model: str
    metric: str
    higher_is_better: bool
    seed: int
    space: Space
    fixed: dict[str, Value]
    """The settings that the user gave."""
    start: dict[str, Value]
    """Every setting of trial one."""
    validation: dict[str, Value]
    """How the validation period was cut."""
    description: str
    """The same in a sentence."""
    data_sha256: str
    titles: dict[str, str]
    """What to call each measure."""
    trials: list[Trial] = []
    """By number. One that was still running when the search stopped leaves a gap."""

    @classmethod
    def load(cls, folder: PathLike | Location) -> Self:
        return cls.read(Location.of(folder) / SEARCH_FILE)

    def save(self, folder: Location) -> None:
        self.write(folder / SEARCH_FILE)
        write_tables([self.table()], folder / TRIALS_FILE)
        if self.best:
            source = f"Trial {self.best.number}: {self.metric} {self.best.scores[self.metric]:.6g}"
        else:
            source = "The defaults: no trial is known to be better"
        lines = yaml.safe_dump(self.best_settings, sort_keys=False)
        (folder / BEST_FILE).write_bytes(f"# {source} on the validation period.\n{lines}".encode())

    @property
    def defaults(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.number == DEFAULTS), None)

    @property
    def ranked(self) -> list[Trial]:
        """The finished trials, best first. The earlier wins a tie, and so the defaults do."""
        finished = (trial for trial in self.trials if trial.status == "finished")
        return sorted(finished, key=self.loss)

    @property
    def best(self) -> Trial | None:
        """None until trial one has ended: before that, no trial is known to match it."""
        return next(iter(self.ranked), None) if self.defaults else None

    @property
    def best_settings(self) -> dict[str, Value]:
        """`best.yaml`: what `settings=` takes in the other functions."""
        return {"model": self.model, **self.fixed, **(self.best.settings if self.best else {})}

    def as_model(self, trial: Trial) -> str:
        """A trial as `--model` takes it: `similarity:neighbours=14,components=11`."""
        searched = {} if trial.number == DEFAULTS else trial.settings
        values = (self.fixed | searched).items()
        pairs = ",".join(f"{name}={value}" for name, value in values if value is not None)
        return f"{self.model}:{pairs}".removesuffix(":")

    def loss(self, trial: Trial) -> float:
        """A finished trial's metric, signed so that lower is better."""
        return -trial.scores[self.metric] if self.higher_is_better else trial.scores[self.metric]

    def table(self) -> pa.Table:
        """A row for each trial: its measures with the metric first, and its searched settings."""
        trials = self.trials
        measures = dict.fromkeys([self.metric, *self.titles])
        return pa.table(
            {
                "trial": pa.array([trial.number for trial in trials], pa.int64()),
                "status": pa.array([trial.status for trial in trials], pa.string()),
                **{m: pa.array([t.scores.get(m) for t in trials], pa.float64()) for m in measures},
                **{name: [trial.settings[name] for trial in trials] for name in self.space},
                "epochs_run": pa.array([len(trial.errors) or None for trial in trials], pa.int64()),
                "seconds": pa.array([trial.seconds for trial in trials], pa.float64()),
                "cause": pa.array([trial.cause for trial in trials], pa.string()),
            }
        )

    def with_trials(self, trials: list[Trial]) -> Self:
        return self.model_copy(update={"trials": sorted(trials, key=lambda trial: trial.number)})

    def resumed_from(self, folder: Location) -> Self:
        """This search with the trials that `folder` holds, which must be of the same search."""
        if not is_search(folder):
            return self
        found = self.load(folder)
        if difference := _difference(found, self):
            raise InputError(f"{folder} holds a search with {difference}. Choose another --out.")
        # Without a score for the defaults nothing is promised, so they get another chance.
        return self.with_trials(
            [t for t in found.trials if t.number != DEFAULTS or t.status == "finished"]
        )


def is_search(folder: Location) -> bool:
    return (folder / SEARCH_FILE).is_file()


def search_targets(folder: Location) -> list[Target]:
    made = [Target(folder / name, lambda _: is_search(folder)) for name in (BEST_FILE, TRIALS_FILE)]
    return [Target(folder), Target.of_document(folder / SEARCH_FILE, Search), *made]


def _difference(found: Search, wanted: Search) -> str | None:
    # A setting that a later release added is not in an older search, and has its default.
    was, now = (
        {"model": s.model, "seed": s.seed, "metric": s.metric, **s.start} for s in (found, wanted)
    )
    if differing := _first_differing(was, now):
        return differing
    for name in found.space | wanted.space:
        if found.space.get(name) != wanted.space.get(name):
            return f"another space for {name}"
    if differing := _first_differing(found.validation, wanted.validation):
        return f"other data or another validation period: {differing}"
    return None if found.data_sha256 == wanted.data_sha256 else "other data"


def _first_differing(was: dict[str, Any], now: dict[str, Any]) -> str | None:
    changed = (name for name in was if was[name] != now.get(name))
    return next((f"{name}={was[name]}, not {now.get(name)}" for name in changed), None)
