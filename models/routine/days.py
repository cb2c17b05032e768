"""Whole days, drawn slot by slot: a second ranker rescores the candidates given the day so far."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.models.ranking.candidates import (
    CandidateLists,
    Examples,
    collect,
    one_hot,
    prior_of,
    probabilities,
    top_columns,
)
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.episodes import MAX_GAP_HOURS
from nextstop.models.routine.transitions import (
    AFTERNOON_HOUR,
    MIN_SHARE,
    TransitionTables,
    transition_tables,
)

RESCORED_SHARE = 2 / 3
"""The second ranker sees this share of a slot's candidates, the likeliest."""
N_WALK_FEATURES = 7
PROBABILITY_POWER, DISTANCE_POWER = 0.3, 1.2
""""Elsewhere" is drawn in proportion to powers of a place's probability and inverse distance."""
OTHER_TYPE_WEIGHT = 0.2
ABSENCE_EVIDENCE = 0.3
"""A seen day that came nowhere near today's new place keeps about this much of its weight."""


class PartialDays(NamedTuple):
    """The state of each walk, a day being sampled: `n_samples` for each day, longest day first."""

    last: Int64s
    """The last place and the one before it. Shape (n_walks, 2)."""
    visits: Float32s
    """Each walk's rows in each place. Shape (n_walks, n_places)."""
    visits_nearby: Float32s
    like_day: Float32s
    """Weights, summing to 1, of the seen days that it resembles. Shape (n_walks, n_seen_days)."""


class DayModel:
    """The asked days of one episode, given the first ranker's log-odds."""

    def __init__(self, candidates: SlotCandidates, log_odds: Float32s, n_samples: int) -> None:
        self.places, self.n_samples = candidates.places, n_samples
        episode = self.places.episode
        lengths = np.diff(episode.day_offsets)
        order = np.argsort(-lengths, kind="stable")
        self.starts, self.lengths = episode.day_offsets[order], lengths[order]
        self.transitions = transition_tables(self.places)
        self.afternoon = episode.timeline.hours[episode.asked] % 24 >= AFTERNOON_HOUR

        probability = probabilities(log_odds)
        size = round(RESCORED_SHARE * probability.shape[1])
        ranked = np.arange(len(probability))[:, None], top_columns(log_odds, size)
        self.place, self.prior = candidates.place[ranked], prior_of(probability[ranked])
        self.probability = candidates.by_place(probability)
        self._describe_rows()

        is_day_off = episode.timeline.is_day_off
        same_type = is_day_off(episode.asked_days[order])[:, None] == is_day_off(episode.seen_days)
        like_day = np.where(same_type, np.float32(1), np.float32(OTHER_TYPE_WEIGHT))
        shape = len(order) * n_samples, len(self.places)
        self.walks = PartialDays(
            np.full((shape[0], 2), len(self.places)),
            np.zeros(shape, np.float32),
            np.zeros(shape, np.float32),
            np.repeat(like_day / like_day.sum(axis=1, keepdims=True), n_samples, axis=0),
        )
        self.evidence = ABSENCE_EVIDENCE + self.places.presence_nearby
        self.surprise = np.zeros(shape[0], np.float32)

    def steps(self) -> Iterator[tuple[Int64s, CandidateLists]]:
        """Each walk's next row, with its candidates. Call `move` before taking the next step."""
        n_features = N_WALK_FEATURES + len(self.transitions.moves) + self.of_candidate.shape[2]
        for step in range(self.lengths[0]):
            rows = np.repeat(self.starts[self.lengths > step] + step, self.n_samples)
            features = np.empty((len(rows), self.place.shape[1], n_features), np.float32)
            of_rows = self.afternoon, self.place, self.of_candidate
            _describe(rows, of_rows, self.transitions, self.places.presence, self.walks, features)
            context = np.zeros((len(rows), self.of_row.shape[1] + 6), np.float32)
            context[:, 6:] = self.of_row[rows]
            if step:
                last, before_last = self.walks.last[: len(rows)].T
                context[:, :6].T[:] = (
                    self.log_probability[rows - 1, last],
                    self.remoteness[rows - 1, last],
                    self.remoteness[rows, last],
                    self.log_visits[last],
                    self.transitions.skips[0, before_last, last],
                    self.surprise[: len(rows)],
                )
            yield rows, CandidateLists(features, context, self.prior[rows])

    def move(self, rows: Int64s, place: Int64s) -> None:
        self.surprise = 0.7 * self.surprise[: len(rows)] + 0.3 * self.log_probability[rows, place]
        _move(place, self.places.near, self.evidence, self.walks)

    def _describe_rows(self) -> None:
        """The features that do not depend on a walk."""
        places, episode, probability = self.places, self.places.episode, self.probability
        timeline, rows = episode.timeline, np.arange(len(probability))
        first_row, mass = episode.day_offsets[episode.asked_day], probability.sum(axis=1)
        self.log_probability = np.log(probability + MIN_SHARE)
        self.log_visits = np.log(places.visits + 0.5, dtype=np.float32)
        self.remoteness = probability @ np.log(1 + places.distance) / mass[:, None]
        expected = np.cumsum(probability, axis=0) - probability
        expected = np.maximum(expected - expected[first_row], 0)
        around = (rows[:, None, None] + np.arange(-1, 2)).clip(0, rows[-1]), self.place[:, :, None]
        self.of_candidate = np.dstack(
            [
                self.log_probability[around],
                self.remoteness[around],
                np.sqrt(expected[rows[:, None], self.place]),
                np.sqrt((expected @ places.near)[rows[:, None], self.place]),
                np.sqrt(places.presence.mean(axis=1))[self.place],
                self.log_visits[self.place],
            ]
        )
        hours = timeline.hours[episode.asked]
        gaps = np.minimum(np.diff(hours, prepend=-np.inf, append=np.inf), MAX_GAP_HOURS)
        columns = [
            np.log([gaps[:-1], gaps[1:], rows - first_row + 1, 1.001 - mass]).T,
            rows == first_row,
            gaps[:-1] <= timeline.grid.slot_hours,
            timeline.day_off[episode.asked],
            np.full(len(rows), np.log(len(episode.seen))),
        ]
        self.of_row = np.column_stack(columns).astype(np.float32)


def sample_days(
    candidates: SlotCandidates,
    log_odds: Float32s,
    ranker: Ranker,
    n_samples: int,
    rng: np.random.Generator,
) -> Int64s:
    """The place of each asked row in each version of its day. Shape (n_asked, n_samples)."""
    model = DayModel(candidates, log_odds, n_samples)
    # Stratified, so that each row's samples follow its probabilities as closely as they can.
    strata = rng.permuted(np.tile(np.arange(n_samples), (len(log_odds), 1)), axis=1)
    draws = (strata + rng.random(strata.shape)) / n_samples
    places = candidates.places
    reach = np.vstack([(1 + places.distance) ** -DISTANCE_POWER, np.ones(len(places), np.float32)])
    appeal: NDArray[Any] = (
        model.probability + 0.001 * np.exp(model.log_visits)
    ) ** PROBABILITY_POWER
    np.put_along_axis(appeal, model.place, 1e-6, axis=1)
    samples = np.empty((len(log_odds), n_samples), np.int64)
    for rows, lists in model.steps():
        probability, days = probabilities(ranker.log_odds(lists)), rows[::n_samples]
        place = _draw(
            rows, model.place, probability, draws[days].ravel(), appeal, reach, model.walks.last
        )
        samples[days] = place.reshape(len(days), n_samples)
        model.move(rows, place)
    return samples


def follow_truth(candidates: SlotCandidates, log_odds: Float32s) -> Examples:
    """The asked rows, each described given the true day before it, and their true candidates.

    A true cell that is none of the user's places is followed as the nearest one that is.
    """
    model = DayModel(candidates, log_odds, 1)
    nearest, truth = (
        candidates.places.nearest_to_truth(),
        candidates.places.truth_among(model.place),
    )
    targets = one_hot(truth, model.place.shape[1])

    def examples() -> Iterator[Examples]:
        for rows, lists in model.steps():
            yield lists, targets[rows]
            model.move(rows, nearest[rows])

    return collect(examples(), len(truth))


@kernel(fastmath=True)
def _describe(
    rows: Int64s,
    of_rows: tuple[Bools, Int64s, Float32s],
    transitions: TransitionTables,
    presence: Float32s,
    walks: PartialDays,
    features: Float32s,
) -> None:
    (afternoon, place, of_candidate), (moves, half_day_moves, skips) = of_rows, transitions
    last, visits, visits_nearby, like_day = walks
    own = N_WALK_FEATURES + len(moves)
    for walk, row in enumerate(rows):
        # Unsigned, which spares every look-up a test for negative indices.
        at, before, half = np.uint32(last[walk, 0]), np.uint32(last[walk, 1]), 2 * afternoon[row]
        for k in range(place.shape[1]):
            to, on_like_days = np.uint32(place[row, k]), np.float32(0)
            for day in range(presence.shape[1]):
                on_like_days += like_day[walk, day] * presence[to, day]
            features[walk, k, 0] = np.sqrt(on_like_days)
            features[walk, k, 1] = np.sqrt(visits[walk, to])
            features[walk, k, 2] = np.sqrt(visits_nearby[walk, to])
            for column in range(2):
                features[walk, k, 3 + column] = skips[column, before, to]
                features[walk, k, 5 + column] = half_day_moves[half + column, at, to]
            for column in range(len(moves)):
                features[walk, k, N_WALK_FEATURES + column] = moves[column, at, to]
            for column in range(of_candidate.shape[2]):
                features[walk, k, own + column] = of_candidate[row, k, column]


@kernel(fastmath=True)
def _move(place: Int64s, near: Float32s, evidence: Float32s, walks: PartialDays) -> None:
    last, visits, visits_nearby, like_day = walks
    for walk, to in enumerate(place):
        last[walk, 1], last[walk, 0] = last[walk, 0], to
        visits[walk, to] += 1
        for other in range(near.shape[1]):
            visits_nearby[walk, other] += near[to, other]
        if visits[walk, to] > 1:
            continue
        total = np.float32(0)
        for day in range(like_day.shape[1]):
            like_day[walk, day] *= evidence[to, day]
            total += like_day[walk, day]
        for day in range(like_day.shape[1]):
            like_day[walk, day] /= total


@kernel(fastmath=True)
def _draw(
    rows: Int64s,
    place: Int64s,
    probability: Float32s,
    draws: Float64s,
    appeal: Float32s,
    reach: Float32s,
    last: Int64s,
) -> Int64s:
    """A candidate for each walk. Elsewhere becomes another place, likelier near the last one."""
    drawn = np.empty(len(rows), np.int64)
    for walk, row in enumerate(rows):
        left, k = draws[walk], 0
        while k < place.shape[1] and left >= probability[walk, k]:
            left -= probability[walk, k]
            k += 1
        if k < place.shape[1]:
            drawn[walk] = place[row, k]
            continue
        at, total = last[walk, 0], np.float32(0)
        for other in range(reach.shape[1]):
            total += appeal[row, other] * reach[at, other]
        # The low digits of the draw are a fresh uniform number.
        left, other = draws[walk] * 65536 % 1 * total, 0
        while other < reach.shape[1] - 1 and left >= appeal[row, other] * reach[at, other]:
            left -= appeal[row, other] * reach[at, other]
            other += 1
        drawn[walk] = other
    return drawn
