"""Epochs, early stopping and checkpoints."""

import time
from functools import partial

import torch

from nextstop.data.io.storage import Location
from nextstop.models.training.checkpoints import CHECKPOINTS, EpochLog, TrainingState
from nextstop.models.training.plan import TrainingPlan, TrainingSettings, Weights
from nextstop.models.training.ranks import Ranks
from nextstop.models.training.trainer import MODULES, DivergedError, Trainer, strip_prefix

CPU = torch.device("cpu")


class Observer:
    """Receives a run's progress. Every rank makes the same calls, with the same values."""

    def advanced(self, epochs: float) -> None:
        """Called with the number of epochs done, including a fraction of the current one."""

    def finished_epoch(self, measures: dict[str, float]) -> None:
        """Called once the checkpoint is written. `measures` has `epoch` and, given validation
        examples, each `validation_` score of the model as it would be saved now."""


def run_plan(
    plan: TrainingPlan,
    device: torch.device = CPU,
    folder: Location | None = None,
    observer: Observer | None = None,
) -> Weights:
    """Train every unit, and return each one's weights at its best epoch.

    With a `folder`, checkpoint there after every epoch and resume from what it holds. In a torch
    process group, each rank passes its `TrainingPlan.share`, and only rank 0 uses the folder.
    """
    ranks, observer = Ranks.current(device), observer or Observer()
    progress = ranks.broadcast(partial(TrainingState.of, plan, folder))
    histories = progress.record.lessons
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        trainers = [Trainer(plan, index, ranks) for index in range(len(plan.units))]
        for trainer, (name, history) in zip(trainers, histories.items(), strict=True):
            if history.latest:
                trainer.load(progress.states[name, history.latest])
        while active := [t for t in trainers if _continues(histories[t.unit.name], plan.settings)]:
            epoch = histories[active[0].unit.name].latest + 1
            try:
                _run_epoch(active, epoch, progress, observer)
            except DivergedError as error:
                if folder is None or epoch == 1:
                    raise
                kept = f"The checkpoint of epoch {epoch - 1} is kept in {folder / CHECKPOINTS}."
                raise DivergedError(f"{error} {kept}") from None
            if folder is not None and ranks.rank == 0:
                progress.write(folder, epoch)
            observer.finished_epoch({"epoch": epoch, **_best_scores(trainers, histories)})
    return {
        name: strip_prefix(MODULES, progress.states[name, h.best]) for name, h in histories.items()
    }


def _continues(history: EpochLog, settings: TrainingSettings) -> bool:
    return history.latest < settings.epochs and history.latest - history.best < settings.patience


def _run_epoch(
    trainers: list[Trainer], epoch: int, progress: TrainingState, observer: Observer
) -> None:
    steps = [trainer.steps for trainer in trainers]

    def on_step(earlier: int, step: int) -> None:
        observer.advanced(epoch - 1 + (earlier + step) / sum(steps))

    for index, trainer in enumerate(trainers):
        started = time.perf_counter()
        measures = trainer.train(epoch, partial(on_step, sum(steps[:index])))
        measures |= trainer.validate(epoch)
        measures["seconds"] = round(time.perf_counter() - started, 3)
        progress.add(trainer.unit.name, measures, trainer.state())


def _best_scores(trainers: list[Trainer], histories: dict[str, EpochLog]) -> dict[str, float]:
    """Average the validation scores of each unit's best epoch over all units' examples."""
    scores: dict[str, float] = {}
    examples = sum(trainer.validation_size for trainer in trainers)
    for trainer in trainers:
        history = histories[trainer.unit.name]
        for name, value in history.epochs[history.best - 1].items():
            if name.startswith("validation_"):
                scores[name] = scores.get(name, 0) + value * trainer.validation_size / examples
    return scores
