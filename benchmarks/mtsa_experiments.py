"""The MTSA-SC paper's experiments on the Geolife benchmark, and the search that precedes them.

    python -m benchmarks.mtsa_experiments search bench/ search/ --gpu --processes 15
    python -m benchmarks.mtsa_experiments report bench/ runs/ --gpu --processes 15

`search` reads history.csv alone, and gives each network the same number of trials. Each fitted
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

from benchmarks.destination_runs import benchmark_exams, print_scores, score, validation_exams
from nextstop.data.trips.holding_out import Exam
from nextstop.metrics.destinations import TripScores
from nextstop.models import registry
from nextstop.models.settings import Span
from nextstop.pipelines.choosing import choose_model

NETWORKS = ("mtsa-sc", "gru", "transformer")
PAPER_DESIGN = "preset=paper,epochs=20,batch_size=256"
FIXED_BY_THE_PAPER = {"width", "heads", "window", "history_trips"}
BEST_IN_PAPER_DESIGN = {"mtsa-sc": "", "gru": "", "transformer": ""}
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

_exams: dict[str, Exam] = {}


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


def comparisons() -> dict[str, dict[str, str]]:
    """The reported tables, each with the choice of model for each row."""
    default = {name: f"{name}:" for name in NETWORKS}
    paper = {name: f"{name}:{PAPER_DESIGN},{BEST_IN_PAPER_DESIGN[name]}" for name in NETWORKS}
    for rows in (default, paper):
        rows |= {row: f"{rows['mtsa-sc']},{change}" for row, change in ABLATIONS.items()}
    default |= {row: f"mtsa-sc:{change}" for row, change in WITHOUT_AIDS.items()}
    return {"default": default, "paper's design": paper | {"untuned": "mtsa-sc:preset=paper"}}


def start_process(exams: Mapping[str, Exam]) -> None:
    torch.set_num_threads(1)
    _exams.update(exams)


def fit_and_score(run: Run, folder: Path, gpu: bool) -> None:
    model, _ = choose_model(run.choice, None, run.seed, run.choice, NETWORKS)
    if gpu:
        model.use_gpu()
    model.fit(_exams["prefix 50%"].training)
    values = {
        f"{title}/{measure}": per_trip
        for title, exam in _exams.items()
        for measure, per_trip in score(model, exam).values.items()
    }
    np.savez_compressed(unfinished := run.file(folder).with_suffix(".part.npz"), **values)
    unfinished.rename(run.file(folder))
    torch.cuda.empty_cache()
    print(f"{values['prefix 50%/hit@1'].mean():.3f} seed {run.seed} {run.choice}", flush=True)


def read_scores(runs: list[Run], folder: Path, title: str, exam: Exam) -> TripScores:
    """Each trip's measures in one exam, averaged over the runs."""
    files = [np.load(run.file(folder)) for run in runs]
    keys = (key for key in files[0] if key.startswith(f"{title}/"))
    values = {key.split("/")[1]: np.mean([file[key] for file in files], axis=0) for key in keys}
    return TripScores(exam.prefixes.ids, exam.prefixes.user, values)


def print_search(runs: list[Run], folder: Path, exams: Mapping[str, Exam]) -> None:
    def mean_hit(run: Run) -> float:
        scores = (read_scores([run], folder, *exam) for exam in exams.items())
        return float(np.mean([each.overall()["hit@1"] for each in scores]))

    print("\nhit@1, the mean over prefixes of 25, 50 and 75%")
    for run in sorted(runs, key=lambda r: (PAPER_DESIGN in r.choice, r.choice[0], -mean_hit(r))):
        print(f"{mean_hit(run):.4f} {run.choice}")


def print_report(seeds: int, folder: Path, exams: Mapping[str, Exam]) -> None:
    for table, rows in comparisons().items():
        runs = {row: [Run(choice, seed) for seed in range(seeds)] for row, choice in rows.items()}
        for title, exam in exams.items():
            scores = {row: read_scores(runs[row], folder, title, exam) for row in rows}
            print_scores(f"{table}, {title}", scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stage", choices=["search", "report"])
    parser.add_argument("bench", type=Path, help="the folder that geolife-benchmark wrote")
    parser.add_argument("folder", type=Path, help="where each run's scores are kept")
    parser.add_argument("--trials", type=int, default=16, help="half as many in the paper's design")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.folder
    if arguments.stage == "search":
        exams = {t: e for t, e in validation_exams(arguments.bench).items() if "prefix" in t}
        runs = []
        for number in range(arguments.trials):
            runs += [Run(trial(name, number // 2, True), 0) for name in NETWORKS if number % 2 == 0]
            runs += [Run(trial(name, number, False), 0) for name in NETWORKS]
    else:
        exams = benchmark_exams(arguments.bench)
        choices = [choice for rows in comparisons().values() for choice in rows.values()]
        runs = [Run(choice, seed) for seed in range(arguments.seeds) for choice in choices[::-1]]

    folder.mkdir(parents=True, exist_ok=True)
    missing = [run for run in runs if not run.file(folder).exists()]
    with ProcessPoolExecutor(arguments.processes, None, start_process, (exams,)) as pool:
        jobs = [pool.submit(fit_and_score, run, folder, arguments.gpu) for run in missing]
    for job in jobs:
        job.result()
    if arguments.stage == "search":
        print_search(runs, folder, exams)
    else:
        print_report(arguments.seeds, folder, exams)


if __name__ == "__main__":
    main()
