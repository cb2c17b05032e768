"""How near the recovered points of a trip lie to the truth, beside a straight line.

    python -m benchmarks.mtsa_recovery bench/later.csv --history bench/history.csv --model model/

Each trip that is long enough loses a run of points from its middle.
"""

import argparse

import numpy as np

from benchmarks.destination_runs import OPTIONS
from nextstop.arrays import Float64s, Int32s, Int64s, group_of_rows
from nextstop.data.spatial.distances import haversine_km
from nextstop.data.trips.reading import read_trips
from nextstop.data.trips.trips import Trips
from nextstop.metrics.destinations import HIT_KM
from nextstop.metrics.intervals import UserMeasure
from nextstop.models import registry
from nextstop.models.destination import DestinationModel

GAP_POINTS = (5, 15, 30)
KEPT_AT_EACH_END = 4


def position_at(trips: Trips, trip: Int32s, time: Int64s) -> list[Float64s]:
    """Latitudes and longitudes on the straight lines between the points of trips."""
    known = group_of_rows(trips.offsets) * 2.0**32 + trips.points.arrival
    asked = trip * 2.0**32 + time
    return [np.interp(asked, known, degrees) for degrees in (trips.points.lat, trips.points.lng)]


def mean_with_interval(values: Float64s, user: Int32s) -> str:
    _, user, counts = np.unique(user, return_inverse=True, return_counts=True)
    estimate = UserMeasure(np.bincount(user, values) / counts, counts.astype(float)).estimate()
    return f"{estimate.value:.3f} ±{estimate.high - estimate.value:.3f}"


def compare(model: DestinationModel, history: Trips, trips: Trips) -> None:
    past = model.prepare(history)
    print("| points lost | method | within 500 m | error km |\n| --- | --- | --- | --- |")
    for lost in GAP_POINTS:
        whole = trips.take(np.flatnonzero(trips.lengths >= lost + 2 * KEPT_AT_EACH_END))
        into_gap = whole.position_of_points() - np.repeat(whole.lengths - lost, whole.lengths) // 2
        sparse = whole.where((into_gap < 0) | (into_gap >= lost))
        found = model.recover(past, sparse)
        trip = group_of_rows(found.offsets)
        start, end = (whole.points.arrival[into_gap == step][trip] for step in (-1, lost))
        made = (start < found.arrival) & (found.arrival < end)  # Other gaps have no truth.
        trip, time = trip[made], found.arrival[made]
        guesses = {
            model.name: (found.lat[made], found.lng[made]),
            "straight line": position_at(sparse, trip, time),
        }
        for method, guess in guesses.items():
            km = haversine_km(*guess, *position_at(whole, trip, time))
            cells = (mean_with_interval(each, whole.user[trip]) for each in (km <= HIT_KM, km))
            print(f"| {lost} | {method} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trips", help="whole trips that the model was not trained on")
    parser.add_argument("--history", required=True)
    parser.add_argument("--model", required=True, help="a trained mtsa-sc or transformer")
    arguments = parser.parse_args()
    history, trips = (read_trips(path, OPTIONS) for path in (arguments.history, arguments.trips))
    compare(registry.load(arguments.model), history, trips)


if __name__ == "__main__":
    main()
