"""The MTSA-SC paper's experiments on the Geolife benchmark, and the search that precedes them.

    python -m benchmarks.mtsa_experiments bench/ runs/ --gpu --processes 14

The search reads history.csv alone, and gives each network the same number of trials. Each fitted
network's scores are kept in the folder, so a second call fits only what is missing.
"""

import argparse
import hashlib
import math
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.destination_runs import benchmark_sets, print_scores, score, validation_sets
from nextstop.data.trips.holding_out import HeldOutTrips
from nextstop.metrics.destinations import TripScores
from nextstop.models import registry
from nextstop.models.settings import Span
from nextstop.pipelines.tasks import DESTINATIONS
from nextstop.pipelines.tasks.model_loading import choose_model

NETWORKS = ("mtsa-sc", "gru", "transformer")
PAPER_DESIGN = "preset=paper,epochs=20,batch_size=256"
FIXED_BY_THE_PAPER = {"width", "heads", "window", "history_trips"}
ABLATIONS = {
    "w/o MM": "multi_task=false",
    "w/o SSAttn": "alignment=false",
    "w/o DisLoss": "spatial_weight=0",
}
WITHOUT_AIDS = {
    "no pointer": "pointer=false",
    "latest trips": "history_choice=recent",
    "no geometry": "geometry=false",
    "no pooling in the ranking": "radius_meters=0",
}

_test_sets: dict[str, HeldOutTrips] = {}


class Run(NamedTuple):
    choice: str
    seed: int

    def file(self, folder: Path) -> Path:
        return folder / f"{hashlib.sha256(self.choice.encode()).hexdigest()[:16]}-{self.seed}.npz"


def trial(name: str, number: int, in_paper_design: bool) -> str:
    """Trial 0 is the defaults. A setting that networks share has the same value in each."""
    drawn = [PAPER_DESIGN] if in_paper_design else []
    for setting, span in registry.model_type(name).settings_type.search_space.items():
        if not number or (in_paper_design and setting in FIXED_BY_THE_PAPER):
            continue
        random = np.random.default_rng([number, *setting.encode()])
        if not isinstance(span, Span):
            value = random.choice(span)
        elif span.log:
            value = f"{math.exp(random.uniform(math.log(span.low), math.log(span.high))):.2g}"
        elif isinstance(span.high, int):
            value = random.integers(span.low, span.high, endpoint=True)
        else:
            value = f"{random.uniform(span.low, span.high):.2f}"
        drawn.append(f"{setting}={value}")
    return f"{name}:{','.join(drawn)}"


def comparisons(best: Mapping[tuple[str, bool], str]) -> dict[str, dict[str, str]]:
    """The reported tables, each with the choice of model for each row."""
    default = {name: f"{name}:" for name in NETWORKS}
    tuned, paper = ({name: best[name, design] for name in NETWORKS} for design in (False, True))
    for rows in (default, paper):
        rows |= {row: f"{rows['mtsa-sc']},{change}" for row, change in ABLATIONS.items()}
    return {
        "paper's design": paper | {"untuned": "mtsa-sc:preset=paper"},
        "default": default | {row: f"mtsa-sc:{change}" for row, change in WITHOUT_AIDS.items()},
        "tuned": tuned,
    }


def start_process(test_sets: Mapping[str, HeldOutTrips]) -> None:
    torch.set_num_threads(1)
    _test_sets.update(test_sets)


def fit_and_score(run: Run, folder: Path, gpu: bool) -> None:
    model = choose_model(DESTINATIONS, run.choice, seed=run.seed)
    if gpu:
        model.use_gpu()
    model.fit(_test_sets["prefix 50%"].training)
    values = {
        f"{title}/{measure}": per_trip
        for title, held_out in _test_sets.items()
        for measure, per_trip in score(model, held_out).values.items()
    }
    np.savez_compressed(unfinished := run.file(folder).with_suffix(".part.npz"), **values)
    unfinished.rename(run.file(folder))
    torch.cuda.empty_cache()
    print(f"{values['prefix 50%/hit@1'].mean():.3f} seed {run.seed} {run.choice}", flush=True)


def read_scores(runs: list[Run], folder: Path, title: str, held_out: HeldOutTrips) -> TripScores:
    """Each trip's measures in one test set, averaged over the runs."""
    files = [np.load(run.file(folder)) for run in runs]
    keys = (key for key in files[0] if key.startswith(f"{title}/"))
    values = {key.split("/")[1]: np.mean([file[key] for file in files], axis=0) for key in keys}
    return TripScores(held_out.prefixes.ids, held_out.prefixes.user, values)


def fit_missing(
    runs: list[Run],
    folder: Path,
    test_sets: Mapping[str, HeldOutTrips],
    arguments: argparse.Namespace,
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    missing = [run for run in dict.fromkeys(runs) if not run.file(folder).exists()]
    with ProcessPoolExecutor(arguments.processes, None, start_process, (test_sets,)) as pool:
        jobs = [pool.submit(fit_and_score, run, folder, arguments.gpu) for run in missing]
    for job in jobs:
        job.result()


def search(arguments: argparse.Namespace) -> dict[tuple[str, bool], str]:
    """Each network's best trial, with the default's additions and in the paper's design."""
    test_sets = {
        t: held_out for t, held_out in validation_sets(arguments.bench).items() if "prefix" in t
    }
    trials = {
        Run(trial(name, number, in_paper_design), 0): (name, in_paper_design)
        for number in range(arguments.trials)
        for in_paper_design in (True, False)
        for name in NETWORKS
    }
    fit_missing(list(trials), folder := arguments.folder / "search", test_sets, arguments)
    hits = {
        run: np.mean([read_scores([run], folder, *e).overall()["hit@1"] for e in test_sets.items()])
        for run in trials
    }
    print("\nValidation hit@1, the mean over prefixes of 25, 50 and 75%")
    best = {}
    for run in sorted(trials, key=lambda run: (trials[run], -hits[run])):
        print(f"{hits[run]:.4f} {run.choice}")
        best.setdefault(trials[run], run.choice)
    return best


def report(tables: Mapping[str, Mapping[str, str]], arguments: argparse.Namespace) -> None:
    test_sets, seeds = benchmark_sets(arguments.bench), range(arguments.seeds)
    choices = [choice for rows in tables.values() for choice in rows.values()]
    runs = [Run(choice, seed) for seed in seeds for choice in choices]
    fit_missing(runs, folder := arguments.folder / "report", test_sets, arguments)
    for table, rows in tables.items():
        for title, held_out in test_sets.items():
            scores = {
                row: read_scores([Run(choice, seed) for seed in seeds], folder, title, held_out)
                for row, choice in rows.items()
            }
            print_scores(f"{table}, {title}", scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bench", type=Path, help="the folder that geolife-benchmark wrote")
    parser.add_argument("folder", type=Path, help="where each run's scores are kept")
    parser.add_argument("--trials", type=int, default=6, help="for each network and design")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    report(comparisons(search(arguments)), arguments)


if __name__ == "__main__":
    main()
