"""What `routine` costs for each effort, and its GEO-BLEU search beside one that rescores days."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from benchmarks.timing import print_rates, seconds
from nextstop.arrays import Int64s
from nextstop.data.io.reading import read_records
from nextstop.data.questions import forecast_task, masked_task
from nextstop.data.synthetic.city import synthesize
from nextstop.data.tasks import Task
from nextstop.metrics.geobleu import geobleu_by_day
from nextstop.models.forecaster import Objective, Request
from nextstop.models.registry import create
from nextstop.models.routine.geobleu_decoder import best_geobleu_days

TIMED_USERS = {"fast": 100, "default": 100, "best": 25}


def print_cost(label: str, task: Task, effort: str, objectives: tuple[Objective, ...]) -> None:
    """Features to decoding. A ranker's cost does not depend on how many rows it was fitted on."""
    settings = {"effort": effort} | ({"training_rows": 10_000} if effort == "best" else {})
    model: Any = create("routine", settings)
    fitting = seconds(partial(model.fit, [task]), repeats=1, warm_up=False)
    city, costs = model.prepare(task), []
    users = task.users[:: max(len(task.users) // TIMED_USERS[effort], 1)]
    for objective in objectives:
        model.predict(city, users[:1], Request(objective))
        work = partial(model.predict, city, users, Request(objective))
        costs.append(f"{objective} {1000 * seconds(work, 1, warm_up=False) / len(users):.1f}")
    fit = "" if effort == "best" else f"; fitting {fitting:.1f} s"
    print(f"  {label}, {effort}: {', '.join(costs)}{fit}", flush=True)


def mean_geobleu(cells: Int64s, day: Int64s, samples: Int64s) -> float:
    pair = (cells[np.tile(day, samples.shape[1])], cells[samples.T.ravel()])
    offsets = np.arange(samples.shape[1] + 1) * len(day)
    predicted, truth = (tuple(np.ascontiguousarray(side.T, np.int16)) for side in pair)
    return float(geobleu_by_day(offsets, predicted, truth, 5).mean())  # type: ignore[arg-type]


def print_search_rates(length: int = 16, n_samples: int = 64, n_choices: int = 5) -> None:
    """One sweep over one synthetic day, both ways."""
    rng = np.random.default_rng(0)
    cells = rng.integers(1, 20, (n_choices, 2))
    distance = np.linalg.norm(cells[:, None] - cells, axis=2).astype(np.float32)
    samples = np.sort(rng.integers(n_choices, size=(length, n_samples)), axis=0)
    choices, guess = (
        np.tile(np.arange(n_choices), (length, 1)),
        rng.integers(n_choices, size=length),
    )

    def kept() -> Int64s:
        return best_geobleu_days(
            distance, np.array([0, length]), samples, choices, guess[:, None], 1
        )

    def rescored() -> Int64s:
        day = guess.copy()
        for slot in range(length):
            options = (np.where(np.arange(length) == slot, place, day) for place in choices[slot])
            day = max(options, key=lambda option: mean_geobleu(cells, option, samples))
        return day

    searches = {"kept matchings": kept, "compiled scorer on every change": rescored}
    rates = {
        f"{name} ({mean_geobleu(cells, search(), samples):.3f})": 1 / seconds(search)
        for name, search in searches.items()
    }
    print_rates("GEO-BLEU search, with the score that each reaches", "sweeps", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--masked", type=Path, help="a masked file; by default a synthetic city")
    options = parser.parse_args()
    records = read_records(options.masked) if options.masked else synthesize(200, 100)[0]
    task = masked_task(records)
    # Compile, or load compiled code, outside the timings.
    create("routine", {"training_rows": 6000}).fit([task])  # type: ignore[attr-defined]
    print(f"ms a user on one core, {task.rows_per_user:.0f} masked rows each")
    for effort in TIMED_USERS:
        print_cost("masked rows", task, effort, get_args(Objective))
    print_cost("--days 15", forecast_task(records, 15), "default", ("accuracy",))
    print_search_rates()


if __name__ == "__main__":
    main()
