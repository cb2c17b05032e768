"""Scores of `similarity` and of its variants, as the Markdown tables of its results page."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.cases import Case, asked, calibration, humob_case, shortened
from nextstop.data.io.reading import read_records
from nextstop.data.questions import hold_out, masked_task
from nextstop.data.synthetic.city import synthesize
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast
from nextstop.metrics.scores import Scores, score
from nextstop.models.forecaster import Request
from nextstop.models.registry import create

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "no neighbours": {"neighbours": 0},
    "random neighbours": {"search": "random", "candidates": 8, "weak_weight": 1},
    "one component": {"components": 1},
    "`preset=paper`": {"preset": "paper"},
    "`preset=paper anchor=home generate=snap`": {
        "preset": "paper",
        "anchor": "home",
        "generate": "snap",
    },
}


def predict(task: Task, settings: dict[str, Any], tally: Counter[str], top: int = 0) -> Forecast:
    model: Any = create("similarity", settings)
    forecast: Forecast = model.predict(model.prepare(task), task.users, Request(top=top), tally)
    return forecast


def print_table(title: str, cases: list[Case], variants: list[str]) -> None:
    print(f"\n{title}\n")
    print("| variant | GEO-BLEU 2025 | less the default (95%) | DTW km | exact cell | by city |")
    print("| --- " * 6 + "|")
    tallies: dict[str, Counter[str]] = {name: Counter() for name in variants}
    default = None
    for name in variants:
        cities = [
            score(predict(task, VARIANTS[name], tallies[name]), truth) for task, truth in cases
        ]
        scores = Scores.concatenate(cities)
        default = default or scores.by_user("geobleu")
        gain, overall = (scores.by_user("geobleu") - default).estimate(), scores.overall()
        print(
            f"| {name} | {overall['geobleu']:.4f} "
            f"| {gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f}) "
            f"| {overall['dtw']:.1f} | {overall['accuracy']:.4f} "
            f"| {' / '.join(format(city.overall()['geobleu'], '.4f') for city in cities)} |"
        )
    for name in sorted({"default", "`preset=paper`"} & set(variants)):
        print(f"{name}: {dict(+tallies[name])}")


def print_calibration(cases: list[Case]) -> None:
    print(calibration([(predict(task, {}, Counter(), top=1), truth) for task, truth in cases]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--humob", type=Path, help="folder of city{B,C}_{masked,truth}.csv.gz")
    parser.add_argument("--validation", action="store_true", help="score its days 45-59 instead")
    parser.add_argument("--yjmob", type=Path, help="a YJMob100K file, for a masked backtest")
    parser.add_argument("--synthetic", type=int, metavar="USERS", help="a synthetic pool's size")
    options = parser.parse_args()
    groups: dict[str, list[Case]] = {}
    if options.humob:
        groups["HuMob B / C"] = [
            humob_case(options.humob, city, options.validation) for city in "BC"
        ]
    if options.yjmob:
        groups["YJMob100K"] = [
            asked(*hold_out(read_records(options.yjmob).observed(), 7, "masked"))
        ]
    if options.synthetic:
        records, truth = synthesize(options.synthetic, min(500, options.synthetic // 2))
        groups["Synthetic"] = [asked(masked_task(records), truth)]
    for title, cases in groups.items():
        print_table(title, cases, list(VARIANTS))
        print_calibration(cases)
        short = [shortened(case, 3) for case in cases]
        print_table(f"{title}, three days of history", short, list(VARIANTS)[:3])
        print_calibration(short)


if __name__ == "__main__":
    main()
