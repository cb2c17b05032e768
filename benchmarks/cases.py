"""Forecasting questions with their answers, as the quality benchmarks share them."""

from pathlib import Path

import numpy as np

from nextstop.data.io.reading import read_records
from nextstop.data.questions import hold_out, masked_task
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Trajectories

Case = tuple[Task, Trajectories]
"""A question, and the true rows of the users that it asks about."""


def humob_case(folder: Path, city: str, validation: bool) -> Case:
    records = read_records(folder / f"city{city}_masked.csv.gz")
    if validation:
        # Everyone's places hidden and their record times known, as in the masked file.
        return asked(*hold_out(records.observed(), 15, "next-step"))
    task, truth = masked_task(records), read_records(folder / f"city{city}_truth.csv.gz").observed()
    return asked(task, truth)


def asked(task: Task, truth: Trajectories) -> Case:
    truth = truth.take(task.users)
    return task, truth.where(truth.day >= task.days.start)


def shortened(case: Case, days: int) -> Case:
    """The same question with only the last `days` of history of the users asked about."""
    task, truth = case
    history = task.history
    is_asked = np.isin(np.arange(history.n_users), task.users)
    old = np.repeat(is_asked, history.counts) & (history.day < task.days.start - days)
    return Task.of(history.where(~old), task.days, task.users, task.record_times), truth


def thinned(case: Case, share: float) -> Case:
    """The same question with a random `share` of the history. The asked rows all remain."""
    task, truth = case
    kept = np.random.default_rng(0).random(task.history.n_rows) < share
    return Task.of(task.history.where(kept), task.days, task.users, task.record_times), truth


def calibration(answers: list[tuple[Forecast, Trajectories]]) -> str:
    """The expected calibration error of the top cell's probability, in ten equal bins."""
    chances, hits = [], []
    for forecast, truth in answers:
        rows = np.searchsorted(forecast.user_times(), truth.user_times())
        chances.append(forecast.top_probability[rows, 0])
        hits.append((forecast.top_x[rows, 0] == truth.x) & (forecast.top_y[rows, 0] == truth.y))
    chance, hit = np.concatenate(chances), np.concatenate(hits)
    error = np.abs(np.bincount((chance * 10).astype(int), chance - hit)).sum() / len(hit)
    return f"top cell: stated {chance.mean():.3f}, right {hit.mean():.3f}, error {error:.3f}"
