"""The scores in docs/results/adversarial.md: searches on earlier days, reports on the last 15.

    python -m benchmarks.adversarial_quality STUDY CITY... --runs FILE [--gpu] [--processes N]

Finished runs are kept in FILE, a line each, and are not repeated.
"""

import argparse
import json
import logging
import multiprocessing
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from nextstop.data.reading import read_records
from nextstop.data.tasks import hold_out
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.regularity import group_of
from nextstop.metrics.scores import MEASURES, score
from nextstop.models import registry
from nextstop.models.forecaster import Request

DAYS = 15
SEEDS = (0, 1, 2)
STEP, DAYS_AHEAD = "next-step", "forecast"
PAPER = {"preset": "paper", "epochs": 12, "patience": 12, "batch_size": 512}
SCALINGS = [
    ({"coordinates": "log-offset", "unit_cells": 1}, (0.1, 1, 10, 100)),
    ({"coordinates": "absolute", "unit_cells": 20}, (1, 10, 100, 1000)),
    ({"coordinates": "offset", "unit_cells": 4}, (0.01, 0.1, 1, 10)),
    ({"coordinates": "absolute", "unit_cells": 5}, (0.1, 1, 10, 100)),
]


def run(model, settings=None, seeds=(0,), protocols=(STEP,)):
    return [
        {"model": model, "settings": settings or {}, "seed": seed, "protocols": list(protocols)}
        for seed in seeds
    ]


def paper_search(finished):
    for rate in (1e-3, 3e-3, 3e-4):
        for scaling, lambdas in SCALINGS:
            shared = PAPER | scaling | {"learning_rate": rate}
            yield from run("adversarial", shared | {"adversarial_weight": 0, "distance_weight": 1})
            for weight in lambdas:
                yield from run("adversarial", shared | {"distance_weight": weight})


def default_search(finished):
    changes = {
        "hedging": (0, 0.15),
        "distance_weight": (0, 0.05, 0.5),
        "adversarial_weight": (0, 0.5, 2),
        "window": (8, 32),
        "layers": (2,),
        "width": (64,),
        "candidates": (16, 40),
        "epochs": (3, 15),
        "learning_rate": (2e-3, 1e-2),
        "weight_decay": (0.2,),
        "groups": (True,),
        "feedback": (True,),
    }
    both = (STEP, DAYS_AHEAD)
    yield from run("user-mode", protocols=both) + run("last-cell", protocols=both)
    yield from run("adversarial", seeds=SEEDS, protocols=both)
    for name, values in changes.items():
        for value in values:
            yield from run("adversarial", {name: value}, protocols=both)


def table_4(finished):
    """Each arm with the settings that gave it the best GEO-BLEU in `paper-search`: of all
    scalings, and of those with absolute coordinates."""
    searched = [done for done in finished if done["study"] == "paper-search"]
    searched.sort(key=lambda done: -np.mean(done["users"][f"{STEP} geobleu"]))
    for kinds in (("log-offset", "offset", "absolute"), ("absolute",)):
        for plain in (False, True):
            best = next(
                settings
                for settings in (done["run"]["settings"] for done in searched)
                if settings["coordinates"] in kinds and ("adversarial_weight" in settings) == plain
            )
            yield from run("adversarial", best, SEEDS, (STEP, DAYS_AHEAD))
    yield from run("last-cell", protocols=(STEP, DAYS_AHEAD))


def default(finished):
    both = (STEP, DAYS_AHEAD)
    for name in ("last-cell", "user-mode", "slot-mode"):
        yield from run(name, protocols=both)
    for settings in ({}, {"feedback": True}, {"adversarial_weight": 0}):
        yield from run("adversarial", settings, SEEDS, both)


STUDIES = {
    "paper-search": paper_search,
    "table-4": table_4,
    "default-search": default_search,
    "default": default,
}


@cache
def cities(paths, searching):
    """Each city's records. A search never sees the days that are reported."""
    everything = [read_records(path).observed() for path in paths]
    if not searching:
        return everything
    return [city.where(city.day <= city.day.max() - DAYS) for city in everything]


def measure(paths, searching, gpu, wanted):
    """Train on the days before the last 15 of all cities together, and score every user."""
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    splits = [hold_out(city, DAYS, "forecast") for city in cities(paths, searching)]
    model = registry.create(wanted["model"], wanted["settings"], wanted["seed"])
    if gpu and wanted["model"] == "adversarial":
        model.use_gpu()
    model.fit([task for task, _ in splits])
    users = defaultdict(list)
    for number, (task, truth) in enumerate(splits):
        asked = task.users[task.history.counts[task.users] > 0]
        history, later, city = task.history.take(asked), truth.take(asked), model.prepare(task)
        users["city"] += [number] * len(asked)
        users["group"] += group_of(history).tolist()
        users["rows"] += later.counts.tolist()
        for protocol in wanted["protocols"]:
            if protocol == STEP:
                predicted = model.predict_steps(city, asked, later)
            else:
                predicted, _ = model.predict(city, asked, Request()).at(later)
            shares = plausibility(predicted, history, task.cell_visits)
            scores = score(predicted, later, 2024 if protocol == STEP else 2025, shares)
            for name in scores.values:
                users[f"{protocol} {name}"] += scores.by_user(name).values.round(6).tolist()
    return {"run": wanted, "users": users}


def mean_over_seeds(results, protocol, name, chosen):
    users = results[0]["users"]
    values = np.mean([result["users"][f"{protocol} {name}"] for result in results], axis=0)
    weights = np.array(users["rows"]) if MEASURES[name].over_rows else np.ones(len(values))
    return UserMeasure(values[chosen], weights[chosen])


def print_table(results, protocol, title, chosen):
    """A row for each model: means over seeds, and the range of GEO-BLEU between seeds."""
    alike = defaultdict(list)
    for result in results:
        if protocol in result["run"]["protocols"]:
            settings = result["run"]["settings"].items()
            shown = (f"{name}={value}" for name, value in settings if PAPER.get(name) != value)
            alike[" ".join([result["run"]["model"], *shown])].append(result)
    if alike:
        print(f"\n{protocol}, {title}, {chosen.sum()} users")
        print(
            "| model |",
            " | ".join(m.title.replace(" {}", "") for m in MEASURES.values()),
            "| seeds' GEO-BLEU |",
        )
    for label, seeds in alike.items():
        means = [mean_over_seeds(seeds, protocol, name, chosen).mean for name in MEASURES]
        each = [mean_over_seeds([seed], protocol, "geobleu", chosen).mean for seed in seeds]
        cells = " | ".join(f"{mean:.4f}" for mean in means)
        print(f"| {label} | {cells} | {min(each):.3f}-{max(each):.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("cities", nargs="+", help="unmasked challenge files")
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--processes", type=int, default=1, help="0 only prints finished runs")
    options = parser.parse_args()

    options.runs.touch()
    results = [json.loads(line) for line in options.runs.read_text().splitlines()]
    planned = list({json.dumps(each): each for each in STUDIES[options.study](results)}.values())
    results = [done for done in results if done["study"] == options.study]
    todo = [wanted for wanted in planned if all(wanted != done["run"] for done in results)]
    if todo and options.processes:
        searching = options.study.endswith("search")
        job = partial(measure, tuple(options.cities), searching, options.gpu)
        with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
            for result in pool.imap_unordered(job, todo):
                results.append(result | {"study": options.study})
                with options.runs.open("a") as file:
                    file.write(json.dumps(results[-1]) + "\n")

    results = [done for wanted in planned for done in results if done["run"] == wanted]
    users = {name: np.array(values) for name, values in results[0]["users"].items()}
    part = "group" if options.study == "table-4" else "city"
    for protocol in (STEP, DAYS_AHEAD):
        print_table(results, protocol, "all", users["rows"] > 0)
        if not options.study.endswith("search"):
            for value in np.unique(users[part]):
                print_table(results, protocol, f"{part} {value}", users[part] == value)


if __name__ == "__main__":
    main()
