"""Whole days, drawn slot by slot: a second ranker rescores the candidates given the day so far."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.models.routine.candidates import Candidates
from nextstop.models.routine.network import Lists, Ranker, probabilities
from nextstop.models.routine.places import Places

SHORT_GAP_HOURS = 1.0
N_WALK_FEATURES = 5


class Habits(NamedTuple):
    """How one user moves between places. A last row stands for "no place yet today"."""

    moves: Float32s
    """Features of a move. Shape (2 halves of the day, n_places + 1, n_places, n_features)."""
    skips: Float32s
    """Features of two moves in a row. Shape (n_places + 1, n_places, 2)."""
    near: Float32s
    """Closeness, 1 for the same place. Shape (n_places, n_places)."""
    presence: Float32s
    """Shape (n_places, n_seen_days)."""
    evidence: Float32s
    """How much a visit to a place says that today is like a seen day. Shaped like `presence`."""


class Walks(NamedTuple):
    """Days in progress: `n_samples` of the longest day, then as many of the next longest..."""

    last: Int64s
    """The last place and the one before it. Shape (n_walks, 2)."""
    been_near: Float32s
    """How close each walk has come to each place. Shape (n_walks, n_places)."""
    like_day: Float32s
    """Weights, summing to 1, of the seen days that it resembles. Shape (n_walks, n_seen_days)."""
    surprise: Float32s
    """Its places' log-probabilities: the last one, and their running mean. Shape (n_walks, 2)."""


class DayModel:
    """The asked days of one episode, given the first ranker's log-odds."""

    def __init__(self, candidates: Candidates, log_odds: Float32s, n_samples: int) -> None:
        places, episode = candidates.places, candidates.places.episode
        timeline, asked, offsets = episode.timeline, episode.asked, episode.day_offsets
        self.places, self.place, self.log_odds = places, candidates.place, log_odds
        self.n_samples = n_samples
        self.habits = _habits(places)
        order = np.argsort(-np.diff(offsets), kind="stable")
        self.starts, self.lengths = offsets[order], np.diff(offsets)[order]

        rows = np.arange(len(asked))[:, None]
        chance = probabilities(log_odds)
        self.log_chance = np.log(candidates.by_place(chance) + 0.002)
        around = (rows + np.array([0, -1, 1])).clip(0, len(asked) - 1)
        self.of_candidate = np.dstack(
            [
                self.log_chance[around[:, None], self.place[:, :, None]],
                np.log(places.visits + 0.5, dtype=np.float32)[self.place],
                np.sqrt(places.presence.mean(axis=1))[self.place],
            ]
        )
        step = rows[:, 0] - np.repeat(offsets[:-1], np.diff(offsets))
        gaps = np.diff(timeline.hours[asked], prepend=-np.inf, append=np.inf).clip(max=12)
        columns = [
            np.log([gaps[:-1], gaps[1:], step + 1, 1.001 - chance.sum(axis=1)]).T,
            step == 0,
            gaps[:-1] <= timeline.grid.slot_hours,
            timeline.day_off[asked],
            np.full(len(asked), np.log(len(episode.seen))),
        ]
        self.of_row = np.column_stack(columns).astype(np.float32)
        self.half = (timeline.hours[asked] % 24 >= 13).astype(np.int64)

        seen_off = timeline.day_off[np.searchsorted(timeline.day, episode.seen_days)]
        like_day = np.where(timeline.day_off[asked[self.starts], None] == seen_off, 1, 0.2)
        like_day = (like_day / like_day.sum(axis=1, keepdims=True)).astype(np.float32)
        n_walks = len(order) * n_samples
        self.walks = Walks(
            np.full((n_walks, 2), len(places)),
            np.zeros((n_walks, len(places)), np.float32),
            np.repeat(like_day, n_samples, axis=0),
            np.zeros((n_walks, 2), np.float32),
        )

    def steps(self) -> Iterator[tuple[Int64s, Lists]]:
        """Each walk's next row, with its candidates. Call `move` before taking the next step."""
        n_features = self.habits.moves.shape[3] + self.of_candidate.shape[2] + N_WALK_FEATURES
        for step in range(self.lengths[0]):
            rows = np.repeat(self.starts[self.lengths > step] + step, self.n_samples)
            features = np.empty((len(rows), self.place.shape[1], n_features), np.float32)
            _describe(
                rows, self.half, self.place, self.of_candidate, self.habits, self.walks, features
            )
            context = np.hstack([self.of_row[rows], self.walks.surprise[: len(rows)]])
            yield rows, Lists(features, context, self.log_odds[rows])

    def move(self, rows: Int64s, place: Int64s) -> None:
        _move(place, self.log_chance[rows, place], self.habits, self.walks)


def sample_days(
    candidates: Candidates,
    log_odds: Float32s,
    ranker: Ranker,
    n_samples: int,
    rng: np.random.Generator,
) -> Int64s:
    """The place of each asked row in each version of its day. Shape (n_asked, n_samples)."""
    model = DayModel(candidates, log_odds, n_samples)
    places = candidates.places
    # Stratified, so that each row's samples follow its probabilities as closely as they can.
    strata = rng.permuted(np.tile(np.arange(n_samples), (len(log_odds), 1)), axis=1)
    draws = (strata + rng.random(strata.shape)) / n_samples
    reach = np.vstack([(1 + places.distance) ** -2, np.ones(len(places), np.float32)])
    reach *= np.sqrt(places.visits + 0.2, dtype=np.float32)
    samples = np.empty((len(log_odds), n_samples), np.int64)
    for rows, lists in model.steps():
        chance = probabilities(ranker.log_odds(lists))
        days = rows[::n_samples]
        place = _draw(rows, model.place, chance, draws[days].ravel(), reach, model.walks.last)
        samples[days] = place.reshape(len(days), n_samples)
        model.move(rows, place)
    return samples


def follow_truth(candidates: Candidates, log_odds: Float32s) -> tuple[Int64s, Lists]:
    """The asked rows, in some order, each described given the true day before it.

    A true cell that is none of the user's places counts as the nearest one that is.
    """
    model = DayModel(candidates, log_odds, 1)
    timeline, asked = candidates.places.episode.timeline, candidates.places.episode.asked
    truth = candidates.places.distance_to(timeline.x[asked], timeline.y[asked]).argmin(axis=1)
    order, parts = [], []
    for rows, lists in model.steps():
        order.append(rows)
        parts.append(lists)
        model.move(rows, truth[rows])
    return np.concatenate(order), Lists(*map(np.concatenate, zip(*parts, strict=True)))


def _habits(places: Places) -> Habits:
    timeline, seen, n = places.episode.timeline, places.episode.seen, len(places)
    hours, place, distance = timeline.hours[seen], places.of_seen, places.distance
    near = np.exp(-distance.clip(max=20))

    def counts(lag: int, weight: Float64s | float) -> Float32s:
        same_day = timeline.day[seen[lag:]] == timeline.day[seen[:-lag]]
        pairs = place[:-lag] * n + place[lag:]
        return np.bincount(pairs, same_day * weight, n * n).reshape(n, n).astype(np.float32)

    def log_share(table: Float32s) -> Float32s:
        return np.log(table / (table.sum(axis=1, keepdims=True) + 1) + 0.003)

    early, late = counts(1, hours[1:] % 24 < 13), counts(1, hours[1:] % 24 >= 13)
    moves = early + late
    shared = [
        distance == 0,
        near,
        np.log1p(distance),
        log_share(moves),
        log_share(moves.T),
        log_share(counts(1, 1.0 * (np.diff(hours) <= SHORT_GAP_HOURS))),
        log_share(near @ moves @ near),
        np.broadcast_to(np.log1p(places.visits)[:, None], (n, n)),
    ]
    by_half = np.zeros((2, n + 1, n, len(shared) + 2), np.float32)
    for half, table in enumerate((early, late)):
        by_half[half, :n] = np.stack([*shared, log_share(table), log_share(near @ table)], axis=2)
    skips = np.zeros((n + 1, n, 2), np.float32)
    skips[:n] = np.stack([1 / (1 + distance), log_share(counts(2, 1.0))], axis=2)
    evidence = 0.3 + (near @ places.presence).clip(max=1)
    return Habits(by_half, skips, near, places.presence, evidence)


@kernel(fastmath=True)
def _describe(
    rows: Int64s,
    half: Int64s,
    place: Int64s,
    of_candidate: Float32s,
    habits: Habits,
    walks: Walks,
    features: Float32s,
) -> None:
    moves, skips, _, presence, _ = habits
    last, been_near, like_day, _ = walks
    n_moves, n_own = moves.shape[3], of_candidate.shape[2]
    for walk, row in enumerate(rows):
        for k in range(place.shape[1]):
            to = place[row, k]
            on_like_days = np.float32(0)
            for day in range(presence.shape[1]):
                on_like_days += like_day[walk, day] * presence[to, day]
            features[walk, k, 0] = np.sqrt(on_like_days)
            features[walk, k, 1] = been_near[walk, to]
            features[walk, k, 2] = been_near[walk, to] == 1
            features[walk, k, 3] = skips[last[walk, 1], to, 0]
            features[walk, k, 4] = skips[last[walk, 1], to, 1]
            for column in range(n_moves):
                features[walk, k, N_WALK_FEATURES + column] = moves[
                    half[row], last[walk, 0], to, column
                ]
            for column in range(n_own):
                features[walk, k, N_WALK_FEATURES + n_moves + column] = of_candidate[row, k, column]


@kernel(fastmath=True)
def _move(place: Int64s, log_chance: Float32s, habits: Habits, walks: Walks) -> None:
    _, _, near, _, evidence = habits
    last, been_near, like_day, surprise = walks
    for walk, to in enumerate(place):
        last[walk, 1], last[walk, 0] = last[walk, 0], to
        surprise[walk, 0] = log_chance[walk]
        surprise[walk, 1] = 0.7 * surprise[walk, 1] + 0.3 * log_chance[walk]
        if been_near[walk, to] == 1:
            continue
        for other in range(near.shape[1]):
            been_near[walk, other] = max(been_near[walk, other], near[to, other])
        total = np.float32(0)
        for day in range(like_day.shape[1]):
            like_day[walk, day] *= evidence[to, day]
            total += like_day[walk, day]
        for day in range(like_day.shape[1]):
            like_day[walk, day] /= total


@kernel
def _draw(
    rows: Int64s, place: Int64s, chance: Float32s, draws: Float64s, reach: Float32s, last: Int64s
) -> Int64s:
    """A candidate for each walk. Elsewhere becomes another place, likelier near the last one."""
    drawn = np.empty(len(rows), np.int64)
    weights = np.empty(reach.shape[1], np.float32)
    for walk, row in enumerate(rows):
        left, k = draws[walk], 0
        while k < place.shape[1] and left >= chance[walk, k]:
            left -= chance[walk, k]
            k += 1
        if k < place.shape[1]:
            drawn[walk] = place[row, k]
            continue
        for other in range(len(weights)):
            weights[other] = reach[last[walk, 0], other]
        for k in range(place.shape[1]):
            weights[place[row, k]] *= 1e-4
        # The low digits of the draw are a fresh uniform number.
        left, other = draws[walk] * 65536 % 1 * weights.sum(), 0
        while other < len(weights) - 1 and left >= weights[other]:
            left -= weights[other]
            other += 1
        drawn[walk] = other
    return drawn
