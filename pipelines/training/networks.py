"""Fit a network where the user asked, and show how it goes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nextstop.data.io.storage import Location
from nextstop.models.training import Network, Observer, TrainingPlan, Weights, checkpoints, run_plan
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.runtime.cluster import (
    WORTH_RAY_SECONDS,
    Compute,
    connect,
    placeable_workers,
)
from nextstop.pipelines.runtime.progress import progress

log = logging.getLogger("nextstop")

SAVED_SECONDS = 1e-5
"""Roughly what sharing the work saves on each example, once gradients are exchanged."""
MIN_EXAMPLES_EACH = 64
"""Unless told, use no more workers than get this many examples of a step each."""


def fit_network(
    model: Network[Any, Any],
    data: Any,
    compute: Compute,
    folder: Location | None = None,
    small_stays: bool = False,
) -> None:
    """Train `model`, going on from the checkpoint in `folder` if there is one.

    With `small_stays`, a short plan on CPUs runs in this process whatever `compute` says.
    """
    plan = model.plan(data)
    done = max(
        history.latest
        for history in checkpoints.TrainingState.of(plan, folder).record.lessons.values()
    )
    if done:
        log.info("Going on from the checkpoint of epoch %d in %s.", done, folder)
    seconds = SAVED_SECONDS * _examples(plan)
    stays = small_stays and seconds < WORTH_RAY_SECONDS and not compute.gpu
    if stays or not compute.uses_ray(seconds):
        if compute.gpu:
            model.use_gpu()
        _learn(model, done, lambda reporter: run_plan(plan, model.device, folder, reporter))
        return
    with connect(compute):
        from nextstop.pipelines.training.ray_train import train_on_ray

        workers = placeable_workers(compute)
        if compute.workers is None:
            workers = min(workers, max(plan.settings.batch_size // MIN_EXAMPLES_EACH, 1))
        log.info("Training on %d Ray worker(s).", workers)
        _learn(
            model,
            done,
            lambda reporter: train_on_ray(
                plan, workers, gpu=compute.gpu, folder=folder, observer=reporter
            ),
        )


def guard_checkpoints(folder: Location) -> int:
    """Refuse a folder whose files training would overwrite. Returns its checkpoint's version."""
    record = folder / checkpoints.CHECKPOINTS / checkpoints.CHECKPOINT_FILE
    targets = [Target(file, lambda _: record.is_file()) for file in checkpoints.state_files(folder)]
    metrics = Target(folder / checkpoints.METRICS_FILE, checkpoints.is_metrics)
    guard([], [Target.of_document(record, checkpoints.Checkpoint), metrics, *targets])
    return checkpoints.Checkpoint.version_at(record)


def _learn(model: Network[Any, Any], done: int, run: Callable[[Observer], Weights]) -> None:
    epochs = model.settings.epochs
    with progress(f"Training {model.name}, percent", 100, 100 * done // epochs) as advance:
        reporter = _Reporter(epochs, advance, 100 * done // epochs)
        model.load_weights(run(reporter))
        reporter.advanced(epochs)


@dataclass
class _Reporter(Observer):
    epochs: int
    advance: Callable[[int], None]
    percent: int

    def advanced(self, epochs: float) -> None:
        before, self.percent = self.percent, int(100 * epochs / self.epochs)
        self.advance(self.percent - before)

    def finished_epoch(self, measures: dict[str, float]) -> None:
        scores = [
            f"{name.removeprefix('validation_').replace('_', ' ')} {value:.4f}"
            for name, value in measures.items()
            if name != "epoch"
        ]
        best = f" Best validation so far: {', '.join(scores)}." if scores else ""
        log.info("Epoch %d of at most %d.%s", measures["epoch"], self.epochs, best)


def _examples(plan: TrainingPlan) -> int:
    """How many the whole plan goes through, if it does not stop early."""
    settings, units = plan.settings, plan.units
    sizes = (min(int(each.training.counts.sum()), settings.epoch_examples) for each in units)
    return settings.epochs * sum(sizes)
