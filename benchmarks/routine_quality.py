"""Scores of `routine`, as the Markdown tables of its results page."""

import argparse
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from benchmarks.cases import Case, asked, calibration, humob_case, shortened, thinned
from nextstop.data.io.reading import read_records
from nextstop.data.questions import hold_out
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Trajectories
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.scores import Edition, Scores, score
from nextstop.models.forecaster import Objective, Request
from nextstop.models.registry import create

COLUMNS: dict[str, tuple[str, Edition, str]] = {
    "GEO-BLEU 2025": ("geobleu", 2025, ".4f"),
    "GEO-BLEU 2024": ("geobleu", 2024, ".4f"),
    "exact cell": ("accuracy", 2025, ".4f"),
    "DTW 2025, km": ("dtw", 2025, ".1f"),
}
"""Each column's measure, edition and format."""
OBJECTIVE_OF: dict[str, Objective] = {
    "geobleu": "geobleu",
    "accuracy": "accuracy",
    "dtw": "distance",
}
CHALLENGE_MODELS = {"Llama-3-8B-Mob": "llama3mob", "LP-BERT": "lpbert"}

Row = dict[str, list[Scores]]
"""For each column, the scores of each city."""


@cache
def fitted(task: Task, name: str, **settings: Any) -> Any:
    model: Any = create(name, settings)
    model.fit([task])
    return model


@cache
def forecast(model: Any, task: Task, objective: Objective) -> Forecast:
    request = Request(objective, top=int(model.has_probabilities))
    found: Forecast = model.predict(model.prepare(task), task.users, request)
    return found


def scored(cases: Sequence[Case], answer: Callable[[int, Objective], Trajectories]) -> Row:
    """`answer` takes a city's number and the objective that belongs to a column."""
    return {
        column: [
            score(answer(city, OBJECTIVE_OF[measure]).at(truth.times())[0], truth, edition)
            for city, (_, truth) in enumerate(cases)
        ]
        for column, (measure, edition, _) in COLUMNS.items()
    }


def row_of(cases: Sequence[Case], models: Sequence[Any], only: Objective | None = None) -> Row:
    return scored(cases, lambda city, aim: forecast(models[city], cases[city][0], only or aim))


def each_city(cases: Sequence[Case], name: str = "routine", **settings: Any) -> list[Any]:
    return [fitted(task, name, **settings) for task, _ in cases]


def by_user(row: Row, column: str) -> UserMeasure:
    """Weighted so that its mean is the mean of the cities' figures."""
    cities = [scores.by_user(COLUMNS[column][0]) for scores in row[column]]
    weights = [city.weights / city.weights.sum() for city in cities]
    return UserMeasure(np.concatenate([city.values for city in cities]), np.concatenate(weights))


def print_heading(title: str) -> None:
    print(f"\n{title}\n\n| | {' | '.join(COLUMNS)} |\n{'| --- ' * (len(COLUMNS) + 1)}|")


def print_row(label: str, row: Row, less: Row | None = None) -> None:
    """The row's means, or their paired differences from `less` with 95% intervals."""
    cells = []
    for column, (_, _, digits) in COLUMNS.items():
        if less is None:
            cells.append(format(by_user(row, column).mean, digits))
        else:
            lead = (by_user(row, column) - by_user(less, column)).estimate()
            cells.append("{} ({} to {})".format(*(format(value, f"+{digits}") for value in lead)))
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def print_calibration(cases: Sequence[Case], models: Sequence[Any]) -> None:
    pairs = zip(cases, models, strict=True)
    print(
        calibration([(forecast(model, task, "accuracy"), truth) for (task, truth), model in pairs])
    )


def against_slot_mode(title: str, cases: Sequence[Case], **settings: Any) -> None:
    models = each_city(cases, **settings)
    ours, baseline = row_of(cases, models), row_of(cases, each_city(cases, "slot-mode"))
    print_heading(title)
    print_row("`routine`", ours)
    print_row("`slot-mode`", baseline)
    print_row("lead", ours, baseline)
    print_calibration(cases, models)


def rivals(cases: Sequence[Case], folder: Path) -> None:
    ours = row_of(cases, each_city(cases))
    print_heading("Against the rivals, each measure under its own objective")
    print_row("`routine`", ours)
    for city, name in enumerate("BC"):
        print_row(f"city {name}", {column: [scores[city]] for column, scores in ours.items()})
    for name, suffix in CHALLENGE_MODELS.items():
        files = [read_records(folder / f"city{city}_pred_{suffix}.csv.gz") for city in "BC"]
        theirs = scored(cases, lambda city, _, files=files: files[city])  # type: ignore[misc]
        print_row(name, theirs)
        print_row(f"lead over {name}", ours, theirs)


def objectives(cases: Sequence[Case]) -> None:
    against_slot_mode("Full histories", cases)
    print_heading("Each objective by every measure")
    for objective in get_args(Objective):
        print_row(f"`{objective}`", row_of(cases, each_city(cases), objective))


def efforts(cases: Sequence[Case]) -> None:
    print_heading("Efforts")
    print_row("`fast`", row_of(cases, each_city(cases, effort="fast")))
    print_row("`best`", row_of(cases, each_city(cases, effort="best")))
    print_row("fitted on the other city", row_of(cases, each_city(cases)[::-1]))
    print_row("built-in score", row_of(cases, each_city(cases, training_rows=0)))


def histories(cases: Sequence[Case]) -> None:
    against_slot_mode("Half of each history", [thinned(case, 0.5) for case in cases])
    against_slot_mode("A tenth of each history", [thinned(case, 0.1) for case in cases])
    against_slot_mode("The last 7 days", [shortened(case, 7) for case in cases])


def neighbours(cases: Sequence[Case]) -> None:
    short = [shortened(case, 2) for case in cases]
    against_slot_mode("The last 2 days", short)
    alone = each_city(short, short_history_records=0)
    print_row("gain from borrowing", row_of(short, each_city(short)), row_of(short, alone))


def days(cases: Sequence[Case]) -> None:
    blind = [(Task.of(task.history, task.days, task.users), truth) for task, truth in cases]
    against_slot_mode("No record times", blind)


def main() -> None:
    parts = {part.__name__: part for part in (objectives, efforts, histories, neighbours, days)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--humob", type=Path, help="folder of city{B,C}_{masked,truth,pred_*}")
    parser.add_argument("--validation", action="store_true", help="score its days 45-59 instead")
    parser.add_argument("--part", action="append", choices=["rivals", *parts], help="default: all")
    parser.add_argument("--yjmob", type=Path, help="a YJMob100K file, for a masked backtest")
    options = parser.parse_args()
    if options.humob:
        cases = [humob_case(options.humob, city, options.validation) for city in "BC"]
        for name in options.part or ["rivals", *parts]:
            if name != "rivals":
                parts[name](cases)
            elif not options.validation:
                rivals(cases, options.humob)
    if options.yjmob:
        case = asked(*hold_out(read_records(options.yjmob).observed(), 7, "masked"))
        against_slot_mode(f"YJMob100K, {len(case[0].users)} users", [case])


if __name__ == "__main__":
    main()
