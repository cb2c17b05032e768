"""Destination models on the Geolife benchmark, by length of prefix and by missing rate.

    benchmarks/geolife-benchmark GEOLIFE/Data bench/
    python -m benchmarks.destination_runs bench/ --validate
    python -m benchmarks.destination_runs bench/

Every model is fitted once, on complete trips cut at random lengths. `--validate` reads
history.csv alone and holds out each user's last fifth: make every choice there.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nextstop.data.io.options import ReadOptions
from nextstop.data.trips.answer_tables import TripKeys, read_truth
from nextstop.data.trips.answers import destinations_of
from nextstop.data.trips.holding_out import HeldOutTrips
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.prefixes import cut_prefixes, split_in_time
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.data.trips.trips import Trips
from nextstop.metrics.destinations import TITLES, TripScores, measure_answers
from nextstop.models.destination import DestinationModel
from nextstop.pipelines.tasks import DESTINATIONS
from nextstop.pipelines.tasks.model_loading import choose_model

OPTIONS = TripOptions(ReadOptions(timezone="Asia/Shanghai"))
SHARES = (0.25, 0.5, 0.75)
MISSING_RATES = (0.25, 0.5, 0.75)
MODELS = ("route", "random-forest", "markov", "frequent", "last-point")


def held_out_sets(history: Trips, later: Trips, seed: int = 0) -> dict[str, HeldOutTrips]:
    """Prefixes of the whole trips `later`. Points go missing from half trips and the history."""
    test_sets = {
        f"prefix {share:.0%}": HeldOutTrips(
            history, history, cut_prefixes(later, share=share), destinations_of(later)
        )
        for share in SHARES
    }
    half = test_sets["prefix 50%"]
    return test_sets | {
        f"missing {rate:.0%}": half.with_missing(rate, seed) for rate in MISSING_RATES
    }


def validation_sets(bench: Path) -> dict[str, HeldOutTrips]:
    """The benchmark's protocol inside history.csv: the history stops where the questions begin."""
    trips = read_trips(bench / "history.csv", OPTIONS)
    split = split_in_time(trips, validation=0.0)
    return held_out_sets(trips.take(split.train), trips.take(split.test))


def benchmark_sets(bench: Path) -> dict[str, HeldOutTrips]:
    """The benchmark's own questions, and with later.csv those of other lengths too."""
    history = read_trips(bench / "history.csv", OPTIONS)
    if (bench / "later.csv").exists():
        return held_out_sets(history, read_trips(bench / "later.csv", OPTIONS))
    prefixes = read_prefixes(bench / "prefixes.csv", history, OPTIONS)
    truth = read_truth(bench / "truth.csv", OPTIONS)
    asked = TripKeys(prefixes.ids, prefixes.user, prefixes.trip_ids)
    ends = truth.ends.take(find_ids(asked.as_text(), truth.keys.as_text()))
    return {"prefix 50%": HeldOutTrips(history, history, prefixes, ends)}


def score(model: DestinationModel[Any, Any], held_out: HeldOutTrips) -> TripScores:
    """A fitted model's measures for each trip."""
    ranked = model.predict(model.prepare(held_out.history), held_out.prefixes)
    return TripScores(
        held_out.prefixes.ids, held_out.prefixes.user, measure_answers(ranked, held_out.truth)
    )


def print_scores(title: str, scores: Mapping[str, TripScores]) -> None:
    """A Markdown table of means with 95% intervals over users, and differences from the first."""
    print(f"\n| {title} | {' | '.join(TITLES.values())} |\n{'| --- ' * (len(TITLES) + 1)}|")
    (first_name, first), *others = scores.items()
    rows = {name: [found.by_user(m) for m in TITLES] for name, found in scores.items()}
    for name, found in others:
        rows[f"{first_name} less {name}"] = [first.by_user(m) - found.by_user(m) for m in TITLES]
    for name, measures in rows.items():
        estimates = (measure.estimate() for measure in measures)
        cells = (f"{value:.3f} ±{high - value:.3f}" for value, _, high in estimates)
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bench", type=Path, help="the folder that geolife-benchmark wrote")
    parser.add_argument("--model", action="append", help="NAME[:KEY=VALUE,...] or a saved folder")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    test_sets = (validation_sets if arguments.validate else benchmark_sets)(arguments.bench)
    models = {}
    for choice in arguments.model or MODELS:
        models[choice] = choose_model(DESTINATIONS, choice, seed=arguments.seed)
        if not models[choice].is_fitted:
            models[choice].fit(test_sets["prefix 50%"].training)
    for title, held_out in test_sets.items():
        print_scores(title, {name: score(model, held_out) for name, model in models.items()})


if __name__ == "__main__":
    main()
