"""The likeliest places of each asked slot, with the features and the built-in score of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float32s, Float64s, Int64s, offsets_of
from nextstop.compiled import kernel
from nextstop.models.ranking.candidates import CandidateLists, prior_of, top_columns
from nextstop.models.routine.day_similarity import DaySimilarity
from nextstop.models.routine.episodes import Episode
from nextstop.models.routine.places import UserPlaces
from nextstop.models.routine.population import PopulationFeatures
from nextstop.models.routine.views import view_field, views_of, weigh_visits

VIEW_PRIOR = 0.3
"""A pseudo-count added to each view's total weight, which shrinks a view with few records."""
MIN_SHARE = 0.002
"""Added to every share before its logarithm is taken."""
SHARPENING = 1.25
BORROWED_SHARE = 0.3
"""The share of a new cell's probability that the built-in score gives to neighbours' cells."""
ADJACENT_CELLS = 1.5
MAX_HORIZON_HOURS = 24 * 60


@dataclass(frozen=True, eq=False)
class SlotCandidates:
    places: UserPlaces
    place: Int64s
    """Shape (n_asked, n_candidates). A user with too few places is padded with absent ones."""
    lists: CandidateLists
    """The views' features come first, named like "time view 0"."""
    timed: bool

    @classmethod
    def of(
        cls, episode: Episode, population: PopulationFeatures, size: int, timed: bool
    ) -> SlotCandidates:
        places = UserPlaces.of(episode, population.borrowed_cells)
        similarity = DaySimilarity.of(places.episode, timed)
        weights = weigh_visits(places, similarity, timed)
        totals = np.ones(len(places), np.float32) @ weights
        per_weight = np.reciprocal(totals + VIEW_PRIOR, dtype=np.float32)
        views = [f"{view.theme} view {number}" for number, view in enumerate(views_of(timed))]
        mixture = per_weight * view_field("share", timed) / 100
        usual = np.matmul(weights, mixture[:, :, None], dtype=np.float32)[:, :, 0]

        nearest, hours_apart = _nearest_seen(places)
        borrowed, city = population.neighbour_shares(places), population.city_shares(places)
        around = usual @ places.near
        score = _built_in_score(places, usual, around, borrowed, nearest, hours_apart)
        place = np.zeros((len(score), size), np.int64)
        place[:, : len(places)] = top_columns(score, size)
        listed = np.arange(len(place))[:, None], place
        probability = _sharpened(score[listed] * (np.arange(size) < len(places)))
        elsewhere = 1 - probability.sum(axis=1, keepdims=True)

        day = episode.asked_day[:, None]
        of_place = _place_features(places) | {"city": city}
        of_slot = {
            "score": score[listed] + MIN_SHARE / 4,
            "around": around[listed] + MIN_SHARE,
            "district": (usual @ np.exp(places.distance.clip(max=60) / -4))[listed] + MIN_SHARE,
            "on such a day": _lift(places.presence, similarity)[day, place],
            "near on such a day": _lift(places.presence_nearby, similarity)[day, place],
            "neighbours": borrowed[listed] + MIN_SHARE,
            "from likeliest": 1 + places.distance[place[:, :1], place],
            "from nearest record": 1 + places.distance[nearest[0][:, None], place],
            "from other side": 1 + places.distance[nearest[1][:, None], place],
        }
        names = (*views, *(f"beside {name}" for name in views), *of_place, *of_slot)
        features = np.empty((*place.shape, len(names)), np.float32)
        adjacent = (places.distance < ADJACENT_CELLS) & (places.distance > 0)
        _gather(
            place,
            weights,
            per_weight,
            (offsets_of(adjacent.sum(axis=1)), np.flatnonzero(adjacent) % len(places)),
            np.stack(list(of_place.values()), axis=1, dtype=np.float32),
            features,
        )
        features[:, :, -len(of_slot) :] = np.stack(list(of_slot.values()), axis=2)

        context = _slot_context(places, hours_apart, timed)
        context += [
            np.log(elsewhere),
            np.log(totals + VIEW_PRIOR),
            np.log(probability[:, :2] + 0.01),
        ]
        shared, prior = np.column_stack(context).astype(np.float32), prior_of(probability)
        lists = CandidateLists(np.log(features, out=features), shared, prior, names)
        return cls(places, place, lists, timed)

    def by_place(self, values: Float32s) -> Float32s:
        """The candidates' values, with 0 for other places. Shape (n_asked, n_places)."""
        real = len(self.places)
        spread = np.zeros((len(values), real), np.float32)
        np.put_along_axis(spread, self.place[:, :real], values[:, :real], axis=1)
        return spread

    def likeliest(self, probability: Float32s, size: int) -> tuple[Int64s, Float32s]:
        """Each row's likeliest places and their probabilities: `size`, if there are as many."""
        ranked = (
            np.arange(len(probability))[:, None],
            top_columns(probability, min(size, len(self.places))),
        )
        return self.place[ranked], probability[ranked]


def _nearest_seen(places: UserPlaces) -> tuple[Int64s, Float64s]:
    """The places of the seen records on either side of each asked one, and the hours to them.

    The nearer comes first. Where one side has no record the other stands in. Shapes (2, n_asked).
    """
    episode = places.episode
    after = np.searchsorted(episode.seen, episode.asked)
    sides = np.clip([after - 1, after], 0, len(episode.seen) - 1)
    hours = np.abs(
        episode.timeline.hours[episode.seen[sides]] - episode.timeline.hours[episode.asked]
    )
    sides = np.where(hours[0] <= hours[1], sides, sides[::-1])
    return places.of_seen[sides], np.sort(hours, axis=0).clip(max=MAX_HORIZON_HOURS)


def _built_in_score(
    places: UserPlaces,
    usual: Float32s,
    around: Float32s,
    borrowed: Float32s,
    nearest: Int64s,
    hours_apart: Float64s,
) -> Float32s:
    """A probability for each slot and place, with no fitting. Shape (n_asked, n_places)."""
    n_seen = len(places.of_seen)
    score = usual + 0.05 * around + (0.05 / n_seen * places.visits).astype(np.float32)
    for place, hours in zip(nearest, hours_apart, strict=True):
        score[np.arange(len(score)), place] += np.exp(-hours / 2)
    # Good and Turing: the share of cells seen once estimates the probability of a new cell.
    novel = (int((places.visits == 1).sum()) + 1) / (1.5 * n_seen + 3)
    score *= (1 - novel) / score.sum(axis=1, keepdims=True)
    probability: Float32s = score + BORROWED_SHARE * novel * borrowed
    return probability


def _sharpened(probability: Float32s) -> Float32s:
    """Raise to a power and keep each row's sum, since a mixture of views is too flat."""
    raised = probability**SHARPENING
    sharpened: Float32s = raised * (probability.sum(axis=1) / raised.sum(axis=1))[:, None]
    return sharpened


def _lift(presence: Float32s, similarity: DaySimilarity) -> Float32s:
    """How many times likelier than usual each place is on each asked day. (n_days, n_places)."""
    usual = presence.mean(axis=1)
    lift: Float32s = np.exp((similarity.regression @ presence.T / (usual + 0.1)).clip(-3, 3))
    return lift


def _place_features(places: UserPlaces) -> dict[str, Float32s | Float64s]:
    """Positive values that hold for a place in every slot. Shapes (n_places,)."""
    timeline, seen = places.episode.timeline, places.episode.seen
    presence, visits = places.presence, places.visits
    n_days = presence.shape[1]
    age = places.episode.ages[0] + 0.5
    days = presence.sum(axis=1)
    at_night = timeline.hours[seen] % 24
    home = np.argmax(np.bincount(places.of_seen, 0.1 + ((at_night < 7) | (at_night >= 21))))
    stays = np.append(places.of_seen[1:] == places.of_seen[:-1], False)
    return {
        "visits": visits + 0.3,
        "share of visits": visits / len(seen) + MIN_SHARE,
        "share of days": (days + 0.3) / n_days,
        "share of last days": presence @ np.exp(-age / 7) + 0.05,
        "days since last": np.where(presence, age, n_days).min(axis=1) + 0.5,
        "days since first": ((presence * age).max(axis=1) + 0.5) / n_days,
        "from home": 1 + places.distance[home],
        "gap before": np.exp(places.mean(np.log(timeline.gaps[seen]))),
        "gap after": np.exp(places.mean(np.log(timeline.gaps[seen + 1]))),
        "stays": places.mean(stays) + 0.02,
    }


def _slot_context(places: UserPlaces, hours_apart: Float64s, timed: bool) -> list[NDArray[Any]]:
    """Columns that describe each asked slot and the history as a whole."""
    timeline, seen, asked = places.episode.timeline, places.episode.seen, places.episode.asked
    angle = timeline.hours[asked, None] * (2 * np.pi / 24 * np.array([1, 2]))
    n_days = places.presence.shape[1]
    visited, once = np.count_nonzero(places.visits), np.count_nonzero(places.visits == 1)
    history = np.array([len(seen), n_days, visited, once + 1])
    columns = [
        np.sin(angle),
        np.cos(angle),
        timeline.day_off[asked],
        np.log(hours_apart.T + 0.5),
        np.broadcast_to(np.log(history), (len(asked), len(history))),
    ]
    if timed:
        first, last = (bound[asked] for bound in timeline.day_bounds)
        gaps = timeline.gaps[(asked[:, None] + np.arange(-1, 3)).clip(0, len(timeline.day))]
        in_day = [asked - first + 1, last - asked + 1, (last - first + 1) * n_days / len(seen)]
        columns += [np.log(gaps), np.log(in_day).T]
    return columns


@kernel
def _gather(
    place: Int64s,
    weights: Float32s,
    per_weight: Float32s,
    adjacency: tuple[Int64s, Int64s],
    of_place: Float32s,
    features: Float32s,
) -> None:
    """Each candidate's share of each view, that of the places beside it, and its own features."""
    offsets, adjacent = adjacency
    n_views, least = weights.shape[2], np.float32(MIN_SHARE)
    beside = np.empty(n_views, np.float32)
    for row in range(place.shape[0]):
        for k in range(place.shape[1]):
            own = place[row, k]
            for view in range(n_views):
                features[row, k, view] = weights[row, own, view] * per_weight[row, view] + least
                beside[view] = 0
            for entry in range(offsets[own], offsets[own + 1]):
                other = adjacent[entry]
                for view in range(n_views):
                    beside[view] += weights[row, other, view]
            for view in range(n_views):
                features[row, k, n_views + view] = beside[view] * per_weight[row, view] + least
            for column in range(of_place.shape[1]):
                features[row, k, 2 * n_views + column] = of_place[own, column]
