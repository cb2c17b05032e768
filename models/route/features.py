"""What the ranker knows of each candidate: the votes around it, and how it lies to the prefix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.data.trips.history import Earlier
from nextstop.models.route.candidates import Candidates
from nextstop.models.route.pool import Outlines, Pool
from nextstop.models.route.votes import CROWD, OWN, RETURN, Votes, km_between

Features = dict[str, Float32s]
"""Named columns that broadcast to (n_prefixes, n_candidates)."""

WIDE_KM = 1.5
TINY = np.float32(1e-6)


@dataclass(frozen=True, eq=False)
class FeatureTable:
    names: tuple[str, ...]
    values: Float32s
    """A row for each candidate that exists. Shape (n_rows, n_names)."""
    exists: Bools
    """Shape (n_prefixes, n_candidates)."""

    @classmethod
    def of(cls, features: Features, exists: Bools) -> "FeatureTable":
        values = np.stack(np.broadcast_arrays(*features.values()), axis=-1, dtype=np.float32)
        return cls(tuple(name.replace(" ", "_") for name in features), values[exists], exists)

    @classmethod
    def concatenate(cls, parts: Sequence["FeatureTable"]) -> "FeatureTable":
        values, exists = [part.values for part in parts], [part.exists for part in parts]
        return cls(parts[0].names, np.concatenate(values), np.concatenate(exists))

    def select(self, names: Sequence[str]) -> Float32s:
        """By name, so that saved trees still find their columns when others are added."""
        return self.values.take([self.names.index(name) for name in names], axis=1)


def vote_features(
    votes: Votes, weight: Float32s, candidates: Candidates, near_km: float
) -> Features:
    """For each way to count votes, the share that falls near the candidate, and the total."""
    like = votes.likeness
    own, back, crowd = (like.kind == kind for kind in (OWN, RETURN, CROWD))
    on_path = 1 / (1 + (like.path_km / 0.15) ** 2) ** 2
    ballots = {
        "all": weight,
        "own": weight * own,
        "return": weight * back,
        "crowd": weight * crowd,
        "on path": on_path * own,
        "through stop": (like.stop_km < 0.25) & own,
        "same origin": (like.origin_km < near_km) & own,
        "same hour": own * like.same_day_type / (1 + like.hours_apart**2),
        "lately": own / (1 + like.trips_since / 5) ** 2,
        "visits": ~crowd,
    }
    table = np.stack(list(ballots.values()), axis=1, dtype=np.float32)
    near = np.zeros((*candidates.vote.shape, len(ballots)), np.float32)
    spread = np.zeros((3, *candidates.vote.shape), np.float32)
    totals = np.zeros((len(near), len(ballots)), np.float32)
    arrays = votes.offsets, votes.position, table, candidates.position
    _count(*arrays, np.float32(near_km), near, spread, totals)
    features = {}
    for column, name in enumerate(ballots):
        total = totals[:, column, None]
        features[f"{name} share"] = near[..., column] / (total + 1)
        features[f"{name} total"] = total
    close, wide, mean_km = spread / (totals[:, 0, None] + TINY)
    return features | {
        "close share": close,
        "wide share": wide,
        "mean km to votes": mean_km,
        "extra km to votes": mean_km - _least(mean_km, candidates),
        "share of best": (near[..., 0] + TINY) / (TINY - _least(-near[..., 0], candidates)),
        "visits": near[..., -1],
    }


def heaviest_vote_features(
    votes: Votes, candidates: Candidates, pool: Pool, earlier: Earlier
) -> Features:
    """The likeness of the trip that proposed each candidate, and how many trips ended there."""
    like = votes.likeness._asdict()
    chosen = "kind", "stop_km", "path_km", "origin_km", "left_minutes", "hours_apart", "age_days"
    # A vote of -1 picks the value that is appended.
    features = {name: np.append(like[name], np.float32(-1))[candidates.vote] for name in chosen}
    place = np.append(votes.place, -1)[candidates.vote]
    everyone = earlier.everyone[:, None]
    popularity = (pool.ending.before(place, everyone) - pool.ending.before(place, 0)) / (
        everyone + 100
    )
    return features | {"popularity": popularity.astype(np.float32)}


def geometry_features(prefixes: Outlines, candidates: Candidates) -> Features:
    """The prefix's own shape and time, and where each candidate lies from it."""
    paths = prefixes.paths
    corner = np.maximum(paths.offsets[1:] - 3, paths.offsets[:-1])
    lately = paths.position[:, corner, None]
    stop, origin = prefixes.end[..., None], prefixes.origin[..., None]
    km, minutes = prefixes.km[:, None], prefixes.minutes[:, None]
    to_go, come = km_between(candidates.position, stop), km_between(stop, origin)
    recent_km, recent_minutes = km_between(stop, lately), minutes - paths.minutes[corner, None]
    ahead = candidates.position - stop
    return {
        "km to go": to_go,
        "km from origin": km_between(candidates.position, origin),
        "to go over come": to_go / (come + 0.1),
        "to go over speed": to_go * (recent_minutes + 0.5) / (recent_km + 0.05),
        "heading": _dot(ahead, stop - origin) / (to_go * come + 0.01),
        "recent heading": _dot(ahead, stop - lately) / (to_go * recent_km + 0.01),
        "km come": come,
        "minutes": minutes,
        "straightness": come / (km + 0.01),
        "recent speed": recent_km / (recent_minutes + 0.5),
        "hour": prefixes.hour[:, None],
        "weekday": prefixes.weekday[:, None].astype(np.float32),
    }


def _dot(one: Float32s, other: Float32s) -> Float32s:
    x, y, z = one * other
    product: Float32s = x + y + z
    return product


def _least(values: Float32s, candidates: Candidates) -> Float32s:
    least: Float32s = values.min(axis=1, where=candidates.exists, initial=np.inf, keepdims=True)
    return least


@kernel
def _count(
    offsets: Int64s,
    position: Float32s,
    ballots: Float32s,
    centres: Float32s,
    near_km: float,
    near: Float32s,
    spread: Float32s,
    totals: Float32s,
) -> None:
    """Sum each column of `ballots`, near each candidate and in all.

    `spread` takes the first column under a narrow kernel, under a wide one, and times distance.
    """
    one, narrow, wide = np.float32(1), np.float32(4) / near_km**2, np.float32(WIDE_KM**-2)
    km = np.empty(centres.shape[2], np.float32)
    for prefix in range(len(offsets) - 1):
        xs, ys, zs = centres[0, prefix], centres[1, prefix], centres[2, prefix]
        close_sum, wide_sum, km_sum = spread[0, prefix], spread[1, prefix], spread[2, prefix]
        for vote in range(offsets[prefix], offsets[prefix + 1]):
            x, y, z = position[0, vote], position[1, vote], position[2, vote]
            weight = ballots[vote, 0]
            for slot in range(len(km)):
                dx, dy, dz = xs[slot] - x, ys[slot] - y, zs[slot] - z
                squared = dx * dx + dy * dy + dz * dz
                km[slot] = np.sqrt(squared)
                close_sum[slot] += weight / (one + narrow * squared * narrow * squared)
                wide_sum[slot] += weight / (one + wide * squared)
                km_sum[slot] += weight * km[slot]
            for slot in range(len(km)):
                if km[slot] <= near_km:
                    for column in range(ballots.shape[1]):
                        near[prefix, slot, column] += ballots[vote, column]
            for column in range(ballots.shape[1]):
                totals[prefix, column] += ballots[vote, column]
