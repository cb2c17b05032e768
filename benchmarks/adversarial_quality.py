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
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch

from nextstop.data.io.reading import read_records
from nextstop.data.questions import hold_out
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.regularity import group_of
from nextstop.metrics.scores import MEASURES, score
from nextstop.models import registry
from nextstop.models.forecaster import Request

DAYS = 15
SEEDS = (0, 1, 2)
STEP, DAYS_AHEAD = "next-step", "forecast"
PAPER = {"preset": "paper", "window": 24, "width": 32, "layers": 1, "heads": 2}
PAPER |= {"discriminator_width": 64, "epochs": 4, "patience": 4, "learning_rate": 3e-3}
SCALINGS = [
    ({"coordinates": "log-offset", "unit_cells": 1}, (0.1, 1, 10, 100)),
    ({"coordinates": "absolute", "unit_cells": 20}, (0.3, 1, 3, 30, 300)),
    ({"coordinates": "offset", "unit_cells": 4}, (0.03, 0.3, 3)),
]


def run(model, settings=None, seeds=(0,), protocols=(STEP,)):
    return [
        {"model": model, "settings": settings or {}, "seed": seed, "protocols": list(protocols)}
        for seed in seeds
    ]


def paper_search(_):
    for scaling, lambdas in SCALINGS:
        shared = PAPER | scaling
        yield from run("adversarial", shared | {"adversarial_weight": 0, "distance_weight": 1})
        for weight in lambdas:
            yield from run("adversarial", shared | {"distance_weight": weight})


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
            yield from run("adversarial", best, SEEDS[:1], (STEP, DAYS_AHEAD))
            yield from run("adversarial", best, SEEDS[1:])
    yield from run("last-cell", protocols=(STEP, DAYS_AHEAD))


def default(_):
    both = (STEP, DAYS_AHEAD)
    for name in ("last-cell", "user-mode", "slot-mode"):
        yield from run(name, protocols=both)
    yield from run("adversarial", {}, SEEDS, both)
    for settings in ({"feedback": True}, {"adversarial_weight": 0}):
        yield from run("adversarial", settings, protocols=both)


STUDIES = {
    "paper-search": paper_search,
    "table-4": table_4,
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
    users, claims = defaultdict(list), []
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
                forecast = model.predict(city, asked, Request(top=int(model.has_probabilities)))
                predicted, _ = forecast.at(later)
                if model.has_probabilities:
                    rows = np.searchsorted(forecast.user_times(), later.user_times())
                    hit = (forecast.top_x[rows, 0] == later.x) & (
                        forecast.top_y[rows, 0] == later.y
                    )
                    claims.append(np.stack([forecast.top_probability[rows, 0], hit], axis=1))
            shares = plausibility(predicted, history, task.cell_visits)
            scores = score(predicted, later, 2024 if protocol == STEP else 2025, shares)
            for name in scores.values:
                users[f"{protocol} {name}"] += scores.by_user(name).values.round(6).tolist()
    calibration = np.concatenate(claims).mean(0).round(4).tolist() if claims else None
    return {"run": wanted, "users": users, "calibration": calibration}


def mean_over_seeds(results, protocol, name, chosen):
    users = results[0]["users"]
    values = np.mean([result["users"][f"{protocol} {name}"] for result in results], axis=0)
    weights = np.array(users["rows"]) if MEASURES[name].over_rows else np.ones(len(values))
    return UserMeasure(values[chosen], weights[chosen])


def print_table(results, protocol, title, chosen):
    """A row for each model: means over seeds, the range of GEO-BLEU between seeds, and its paired
    difference from the next row's with a 95% interval over users."""
    alike = defaultdict(list)
    for result in results:
        if protocol in result["run"]["protocols"]:
            settings = result["run"]["settings"].items()
            shown = (f"{name}={value}" for name, value in settings if PAPER.get(name) != value)
            alike[" ".join([result["run"]["model"], *shown])].append(result)
    if not alike:
        return
    print(f"\n{protocol}, {title}, {chosen.sum()} users")
    print("| model |", " | ".join(MEASURES), "| seeds | geobleu less the next |")
    geobleu = partial(mean_over_seeds, protocol=protocol, name="geobleu", chosen=chosen)
    for (label, seeds), other in zip_longest(alike.items(), list(alike.values())[1:]):
        cells = [f"{mean_over_seeds(seeds, protocol, name, chosen).mean:.4f}" for name in MEASURES]
        each = [geobleu([seed]).mean for seed in seeds]
        cells.append(f"{len(each)}: {min(each):.3f}-{max(each):.3f}")
        if other:
            cells.append(
                "{:+.3f} ({:+.3f} to {:+.3f})".format(*(geobleu(seeds) - geobleu(other)).estimate())
            )
        print(f"| {label} |", " | ".join(cells), "|")


def print_calibration(results):
    for done in results:
        if done["calibration"]:
            claimed, right = done["calibration"]
            print(
                f"{done['run']}: the likeliest cell has p = {claimed:.3f}, and is right {right:.3f}"
            )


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
    if options.study == "default":
        print_calibration(results)


if __name__ == "__main__":
    main()
