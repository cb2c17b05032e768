"""The report of ranked destinations."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float64s, Int64s
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted
from nextstop.data.seeding import user_seeds
from nextstop.data.spatial.distances import haversine_km
from nextstop.data.spatial.regions import covering, grid_cells
from nextstop.data.trajectories import CellCounts
from nextstop.data.trips.answer_tables import TripKeys, Truth, read_ranked, read_truth
from nextstop.data.trips.answers import Ranked
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.data.trips.trips import Trips
from nextstop.errors import InputError
from nextstop.pipelines.evaluation.destinations import evaluate_destinations
from nextstop.pipelines.reporting.labels import measures_of
from nextstop.pipelines.reporting.maps import backdrop_of, path_of_degrees
from nextstop.pipelines.reporting.sampling import Sample
from nextstop.reports.views import Backdrop, Polyline, RankedTrip, Report, ScoreSheet

SHOWN_RANKS = 10
SHOWN_POINTS = 300
BACKDROP_POINTS = 2_000_000
BACKDROP_METERS = 125


def with_ranked(
    report: Report,
    predictions: TableInput,
    truth: TableInput | None,
    history: TableInput | None,
    prefixes: TableInput | None,
    sample: Sample,
    options: TripOptions,
) -> Report:
    if prefixes is not None and history is None:
        raise InputError("--prefixes are read as their history was. Add --history.")
    keys, ranked = read_ranked(predictions, options)
    past = None if history is None else read_trips(history, options)
    begun = read_prefixes(prefixes, past, options) if past and prefixes is not None else None
    actual, sheet, scored = None, None, None
    if truth is not None:
        actual, found = (
            read_truth(truth, options),
            evaluate_destinations(predictions, truth, options),
        )
        measures, scored = measures_of(found.titles, found.titles), found.scores.ids
        sheet = ScoreSheet(found.description, measures, found.estimates())
    if past:
        backdrop = _backdrop(past.points.lat, past.points.lng, "earlier trips went")
    else:
        backdrop = _backdrop(ranked.lat, ranked.lng, "the ranked places of all trips lie")

    chosen = _one_trip_each(keys, sample.users(keys.ids, scored), sample.seed)
    shown = TripKeys(keys.ids, keys.user[chosen], keys.trip_ids.take(chosen))
    paths = zip(_prefixes(shown, begun), _ends(shown, actual), strict=True)
    trips = [_trip(keys, ranked, trip, *path) for trip, path in zip(chosen, paths, strict=True)]
    size = f"{counted(len(keys.user), 'trip')} of {counted(len(keys.ids), 'user')}"
    return replace(
        report,
        facts={"Destinations": size, "Ranks": f"up to {ranked.rank.max()}"},
        shows_individuals=bool(trips),
        backdrop=backdrop if trips else None,
        trips=trips,
        scores=sheet,
    )


def _backdrop(lat: Float64s, lng: Float64s, subject: str) -> Backdrop:
    lat, lng = (degrees[:: len(degrees) // BACKDROP_POINTS + 1] for degrees in (lat, lng))
    grid = covering(lat, lng, BACKDROP_METERS)
    return backdrop_of(grid, CellCounts.of(*grid_cells(grid, lat, lng)), subject)


def _one_trip_each(keys: TripKeys, users: Int64s, seed: int) -> Int64s:
    own = [np.flatnonzero(keys.user == user) for user in users]
    draws = user_seeds(keys.ids.take(users), seed).tolist()
    return np.array([trips[n % len(trips)] for trips, n in zip(own, draws, strict=True)], np.int64)


def _prefixes(shown: TripKeys, begun: Trips | None) -> list[Polyline | None]:
    """Each trip's points so far, thinned evenly if there are many."""
    paths: list[Polyline | None] = [None] * len(shown.user)
    if begun:
        names = TripKeys(begun.ids, begun.user, begun.trip_ids).as_text()
        for number, trip in enumerate(find_ids(shown.as_text(), names)):
            if trip < 0:
                raise InputError(f"--prefixes lacks {shown.describe(number)}. Is it another file?")
            rows = np.linspace(begun.first[trip], begun.last[trip], SHOWN_POINTS).round()
            points = begun.points[np.unique(rows.astype(np.int64))]
            paths[number] = path_of_degrees(points.lat, points.lng)
    return paths


def _ends(shown: TripKeys, actual: Truth | None) -> list[Polyline | None]:
    if actual is None:
        return [None] * len(shown.user)
    lat, lng = actual.ends.lat, actual.ends.lng
    return [
        path_of_degrees(lat[[trip]], lng[[trip]]) if trip >= 0 else None
        for trip in find_ids(shown.as_text(), actual.keys.as_text())
    ]


def _trip(
    keys: TripKeys, ranked: Ranked, trip: int, prefix: Polyline | None, end: Polyline | None
) -> RankedTrip:
    own, best = ranked.take(np.array([trip])), slice(SHOWN_RANKS)
    answers = path_of_degrees(own.lat[best], own.lng[best])
    return RankedTrip(
        uid=str(keys.ids[keys.user[trip]].as_py()),
        trip=str(keys.trip_ids[trip].as_py()),
        places=own.place[best].cast(pa.string()).to_pylist(),
        answers=answers,
        probability=own.probability[best],
        prefix=prefix,
        end=end,
        error_km=haversine_km(answers.y, answers.x, end.y, end.x) if end else None,
    )
