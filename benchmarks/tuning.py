"""One search on real data, and what its winner gains over the defaults on untouched test data.

    python -m benchmarks.tuning similarity HUMOB_DIR --out searches/similarity
    python -m benchmarks.tuning adversarial HUMOB_DIR --out searches/adversarial
    python -m benchmarks.tuning mtsa-sc BENCH_DIR --out searches/mtsa-sc

The search reads only files that lack the test period: city{B,C}_masked.csv.gz, or history.csv.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import numpy as np

import nextstop
from benchmarks.destination_runs import benchmark_sets, score
from nextstop.metrics.intervals import UserMeasure
from nextstop.models import registry
from nextstop.pipelines.tuning.records import Search

Measures = dict[str, UserMeasure]

EVERYONE_MASKED: dict[str, Any] = {"protocol": "masked", "days": 15, "users": 100}
HALF_TRIPS: dict[str, Any] = {"prefix_share": 0.5, "timezone": "Asia/Shanghai"}
SEARCHES: dict[str, dict[str, Any]] = {
    "similarity": {"trials": 100},
    "adversarial": {"trials": 12, "settings": {"epochs": 4, "epoch_examples": 60_000}},
    "mtsa-sc": {"trials": 8, "settings": {"epochs": 4, "epoch_examples": 4000}},
}
SEARCHED = {
    "adversarial": ["window", "adversarial_weight", "distance_weight"],
    "mtsa-sc": ["window", "spatial_weight", "destination_weight", "recovery_weight"],
}
"""The part of the built-in space to search, where that is not all of it."""


def search(model: str, data: Path, out: Path, workers: int | None) -> Search:
    built_in = registry.model_type(model).settings_type.search_space
    space = {name: built_in[name] for name in SEARCHED.get(model, built_in)}
    if model in registry.FORECASTERS:
        inputs, protocol = [data / f"city{city}_masked.csv.gz" for city in "BC"], EVERYONE_MASKED
    else:
        inputs, protocol = [data / "history.csv"], HALF_TRIPS
    options = SEARCHES[model] | protocol
    return nextstop.tune(
        model, inputs, out, space=space, hold_back=False, workers=workers, **options
    )


def on_test_data(found: Search, settings: dict[str, Any], data: Path, seed: int) -> Measures:
    """The scores of a model fitted with `settings` on all that comes before the test period."""
    if found.model in registry.FORECASTERS:
        files = [data / f"city{city}_truth.csv.gz" for city in "BC"]
        comparison = nextstop.backtest(
            files, models=[found.model], settings=settings, seed=seed, workers=0, **EVERYONE_MASKED
        )
        return comparison.measures[found.model]
    exam = benchmark_sets(data)["prefix 50%"]
    model: Any = registry.create(found.model, settings, seed)
    model.fit(exam.training)
    scores = score(model, exam)
    return {name: scores.by_user(name) for name in found.titles}


def over_seeds(runs: list[Measures], name: str) -> UserMeasure:
    return UserMeasure(np.mean([run[name].values for run in runs], axis=0), runs[0][name].weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", choices=SEARCHES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=1, help="with 1, the search is repeatable")
    parser.add_argument("--seeds", type=int, default=1, help="fits to average on the test data")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nextstop").setLevel(logging.INFO)

    found = search(arguments.model, arguments.data, arguments.out, arguments.workers)
    first, best = found.defaults, found.best
    assert first
    assert best
    statuses = [trial.status for trial in found.trials]
    print(found.description, {status: statuses.count(status) for status in sorted(set(statuses))})
    print(f"\n| setting | defaults | trial {best.number} |\n| --- | --- | --- |")
    for name in found.space:
        print(f"| `{name}` | {first.settings[name]} | {best.settings[name]} |")

    runs = {
        trial.number: [
            on_test_data(found, found.fixed | trial.settings, arguments.data, seed)
            for seed in range(arguments.seeds)
        ]
        for trial in {first.number: first, best.number: best}.values()
    }
    print("\n| measure | validation: defaults | tuned | test: defaults | tuned | gain (95%) |")
    print("| --- " * 6 + "|")
    for name, title in found.titles.items():
        before, after = (over_seeds(runs[trial.number], name) for trial in (first, best))
        gain = (after - before).estimate()
        figures = first.scores[name], best.scores[name], before.mean, after.mean
        print(
            f"| {title} | {' | '.join(f'{figure:.4f}' for figure in figures)} "
            f"| {gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f}) |"
        )
    for number, seeds in runs.items():
        by_seed = ", ".join(f"{run[found.metric].mean:.4f}" for run in seeds)
        print(f"trial {number}, test {found.metric} by seed: {by_seed}")


if __name__ == "__main__":
    main()
