"""The report of a forecast."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nextstop.data.io.tables.columns import counted
from nextstop.data.trajectories import Trajectories
from nextstop.metrics.scores import Edition
from nextstop.pipelines.reporting.labels import period_label
from nextstop.pipelines.reporting.maps import Observations, backdrop_of, city_map
from nextstop.pipelines.reporting.people import people_of
from nextstop.pipelines.reporting.sampling import Sample
from nextstop.pipelines.reporting.scores import score_sheet
from nextstop.pipelines.reporting.similarity import similarity_view
from nextstop.pipelines.reporting.sources import Sources
from nextstop.reports.views import Report

BLOCK_ROWS = 1 << 22


def with_forecast(report: Report, sources: Sources, sample: Sample, edition: Edition) -> Report:
    predicted, known, evaluation = sources.predicted, sources.known, sources.evaluation
    grid, days, visits = predicted.grid, sources.days, predicted.cell_visits()
    times = range(days.start * grid.slots_per_day, days.stop * grid.slots_per_day)
    if sources.manifest and sources.manifest.days:  # It may begin within a day.
        start = times.start + int(predicted.slot[0])
        times = range(start, start + sources.manifest.days * grid.slots_per_day)
    caption = "Each user is counted in the one cell that is predicted for them."
    if predicted.n_rows < 0.9 * len(times) * predicted.n_users:
        caption += " Only some of each user's slots were predicted, so the total varies."
    if known is None or not known.n_rows:
        backdrop = backdrop_of(grid, visits, "anyone is predicted at any time")
    else:
        backdrop = backdrop_of(known.grid, known.cell_visits(), "the data has records")
    users = sample.users(predicted.ids, evaluation.scores.ids if evaluation else None)
    return replace(
        report,
        facts=_facts(sources),
        notes=_notes(sources),
        shows_individuals=True,
        backdrop=backdrop,
        city=city_map(grid, visits, times, _blocks(predicted), caption),
        people=people_of(sources, users),
        scores=score_sheet(sources, evaluation) if evaluation else None,
        likeness=similarity_view(sources, users, edition),
    )


def _blocks(predicted: Trajectories) -> Iterator[Observations]:
    for start in range(0, predicted.n_rows, BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        time = predicted.day[rows] * np.int64(predicted.grid.slots_per_day) + predicted.slot[rows]
        yield time, predicted.x[rows], predicted.y[rows], None


def _facts(sources: Sources) -> dict[str, str]:
    predicted, grid = sources.predicted, sources.predicted.grid
    facts = {
        "Forecast": f"{counted(predicted.n_users, 'user')}, {counted(predicted.n_rows, 'row')}",
        "Period": period_label(grid, sources.days[0], sources.days[-1]),
        "Grid": f"{grid.cell_meters:g} m, {grid.slot_hours * 60:g} minutes",
    }
    if grid.timezone:
        facts["Time zone"] = grid.timezone
    if sources.manifest:
        facts["Model"] = sources.manifest.model
    return facts


def _notes(sources: Sources) -> list[str]:
    cases = sources.manifest.notes if sources.manifest else {}
    notes = [
        *sources.notes,
        *(f"{case[0].upper()}{case[1:]}: {count:,}." for case, count in cases.items()),
    ]
    if sources.known is None:
        notes.append("No history is shown. Give the data that was predicted from as --data.")
    return notes
