"""The features of a prefix, a vote and a position. Most are logarithms, of about unit size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float32s
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.trips.history import EarlierTrips
from nextstop.models.ranking.candidates import Features
from nextstop.models.route.index import TripSummaries
from nextstop.models.route.matching import PREFIX_CORNERS
from nextstop.models.route.shortlist import Shortlist
from nextstop.models.route.votes import CROWD, RETURN, km_between


def prefix_features(
    prefixes: TripSummaries, shortlist: Shortlist, trips: TripSummaries, earlier: EarlierTrips
) -> Features:
    """How the trip has gone so far, and how much history there is to go by."""
    paths, km, minutes = prefixes.paths, prefixes.km, prefixes.minutes
    corner = np.maximum(paths.offsets[1:] - 2, paths.offsets[:-1])
    idle_seconds = np.maximum(prefixes.began - trips.began[earlier.stop - 1], 0) * (
        earlier.user >= 0
    )
    columns: dict[str, NDArray[Any]] = {
        "km come": np.log(km + 0.3),
        "minutes": np.log1p(minutes),
        "straightness": km_between(prefixes.end, prefixes.origin) / (km + 0.01),
        "recent speed": np.log(
            (km - paths.km[corner] + 0.02) / (minutes - paths.minutes[corner] + 0.3)
        ),
        "hour sine": np.sin(prefixes.hour * np.pi / 12),
        "hour cosine": np.cos(prefixes.hour * np.pi / 12),
        "weekend": prefixes.weekday >= 5,
        "days since a trip": np.log1p(idle_seconds / DAY_SECONDS),
    }
    columns |= {name: np.log(counts + 0.2) for name, counts in shortlist.totals.items()}
    return {f"prefix {name}": row[:, None].astype(np.float32) for name, row in columns.items()}


def position_features(position: Float32s, prefixes: TripSummaries) -> Features:
    """Distances and headings from each prefix to positions of shape (3, n_prefixes, n)."""
    paths = prefixes.paths
    corners = np.maximum(
        paths.offsets[1:] - 1 - np.arange(PREFIX_CORNERS)[:, None], paths.offsets[:-1]
    )
    behind = paths.position[:, corners, None]
    stop, origin = behind[:, 0], prefixes.origin[..., None]
    to_go, from_origin = km_between(position, stop), km_between(position, origin)
    come, ahead = km_between(stop, origin), position - stop

    def heading(start: Float32s) -> Float32s:
        x, y, z = ahead * (stop - start)
        cosine: Float32s = (x + y + z) / (to_go * km_between(stop, start) + 0.01)
        return cosine

    remaining = np.log((to_go + 0.3) / (prefixes.km[:, None] + 1))
    return {
        "km to go": np.log(to_go + 0.1),
        "km from origin": np.log(from_origin + 0.1),
        "round trip": 1 / (1 + 4 * from_origin * from_origin),
        "remaining": remaining,
        "directness": (from_origin + 0.1) / (come + to_go + 0.1),
        "heading": heading(origin),
        "recent heading": heading(behind[:, 1]),
        "passed by": np.log(
            (km_between(position[:, None], behind).min(axis=0) + 0.2) / (to_go + 0.2)
        ),
    }


def vote_features(shortlist: Shortlist, prefixes: TripSummaries, trips: TripSummaries) -> Features:
    """How similar each voting trip is to the prefix, and how many votes agree with it."""
    similarity, km, minutes = shortlist.similarity, prefixes.km[:, None], prefixes.minutes[:, None]
    trip_km, trip_minutes = trips.km[shortlist.trip], trips.minutes[shortlist.trip]
    is_return = (similarity.kind == RETURN).astype(np.float32)
    hour_there = trips.hour[shortlist.trip] + (1 - is_return) * trip_minutes / 60
    hours_to_go = (hour_there - prefixes.hour[:, None] - minutes / 60 + 12) % 24 - 12
    features = {
        "prior": np.log(shortlist.prior + 1e-9),
        "is return": is_return,
        "is crowd": (similarity.kind == CROWD).astype(np.float32),
        "stop km": np.log(similarity.stop_km + 0.05),
        "recent km": np.log(similarity.recent_km + 0.05),
        "path km": np.log(similarity.path_km + 0.05),
        "origin km": np.log(similarity.origin_km + 0.1),
        "km done": np.log((similarity.done_km + 0.3) / (km + 0.3)),
        "pace apart": np.abs(np.log((similarity.done_minutes + 3) / (minutes + 3))),
        "speed": np.log((trip_km + 0.1) / (trip_minutes + 1) * (minutes + 1) / (km + 0.1)),
        "km left": np.log(similarity.left_km + 0.2),
        "time left": np.log((similarity.left_minutes + 2) / (minutes + 2)),
        "hours apart": np.log(similarity.hours_apart + 0.5),
        "hours to go": np.tanh(hours_to_go / 2),
        "arrivals apart": np.log(np.abs(hours_to_go) + 0.3),
        "same day type": similarity.same_day_type,
        "same weekday": similarity.same_weekday,
        "age": np.log(similarity.age_days + 0.5),
        "today": 1 / (1 + 4 * similarity.age_days**2),
        "trips since": np.log1p(similarity.trips_since),
    }
    return features | {
        f"{name} there": np.log(n + 0.2) for name, n in shortlist.vote_counts.items()
    }
