"""A change of home or job: a new place has taken over the hours of an old one."""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.models.routine.presence.places import Places

SITE_KM = 0.25
"""Places this close are one site, such as a house on the edge of two cells."""
MAX_SITES = 6
MIN_LOG_ODDS = 5.0
"""The evidence for a move: three days of a perfectly regular person."""
MIN_DAYS = 3
MIN_TAKEN_SHARE = 0.6
"""The new site has this share of the old one's hours,"""
MAX_EARLIER_SHARE = 0.25
"""and no more than this share of its own rows came before the move."""
TRIP_KM, TRIP_DAYS = 80.0, 14
"""A site this far away is taken for a trip, until this many days have passed."""


class Move(NamedTuple):
    old: Int64s
    """The places of the site that was left."""
    new: int
    day: int


def find_moves(places: Places) -> list[Move]:
    """Each main site's absence is weighed against its usual hours, in a CUSUM test."""
    rows, sure = places.rows, places.is_sure
    site_of = np.append((places.km_apart < SITE_KM).argmax(axis=1), -1)
    sites = np.unique(site_of[:-1])[:MAX_SITES]
    days = np.unique(rows.day)
    seen = np.zeros((len(days), rows.grid.slots_per_day, 1), np.float32)
    there = np.zeros((*seen.shape[:2], len(sites)), np.float32)
    at = places.day_index[sure], rows.slot[sure]
    seen[at], there[at] = 1, site_of[places.place[sure], None] == sites

    kind = places.days_off[days].astype(np.int64)
    # A first test, in which the usual hours include any absence, finds when each may have begun.
    since, _ = _absence(seen, there, kind, len(days))
    moves = []
    for old in np.flatnonzero(since.max(axis=0) >= MIN_LOG_ODDS / 2):
        first = int(since[:, old].argmax())
        log_odds, expected = _absence(seen, there, kind, first)
        hours = expected[first:, :, old] ** 3
        taken = np.einsum("ds,dsn->dn", hours, there[first:])
        new = int(taken.sum(axis=0).argmax())
        is_trip = places.km_apart[sites[old], sites[new]] > TRIP_KM
        if (
            new != old
            and log_odds[first, old] >= MIN_LOG_ODDS
            and np.count_nonzero(taken[:, new]) >= (TRIP_DAYS if is_trip else MIN_DAYS)
            and taken[:, new].sum() >= MIN_TAKEN_SHARE * hours.sum()
            and there[:first, :, new].sum() <= MAX_EARLIER_SHARE * there[:, :, new].sum()
        ):
            left = np.flatnonzero(site_of == sites[old])
            moves.append(Move(left, int(sites[new]), int(days[first])))
    return moves


def _absence(
    seen: Float32s, there: Float32s, kind: Int64s, usual_days: int
) -> tuple[Float32s, Float32s]:
    """The log-odds that each site was left on each day, and how likely it was in each seen slot.

    `seen` has shape (n_days, n_slots, 1), and `there` (n_days, n_slots, n_sites). The first
    `usual_days` give the usual hours of each `kind` of day.
    """
    of_kind = np.eye(2, dtype=np.float32)[:, kind] * (np.arange(len(kind)) < usual_days)
    usual = np.tensordot(of_kind, there, 1) / (np.tensordot(of_kind, seen, 1) + 1)
    expected = usual[kind] * seen
    chance = expected.max(axis=1)
    is_visited = there.sum(axis=1) > 0.3 * expected.sum(axis=1)
    if_left = np.minimum(chance, 0.05) + 1e-6
    odds = np.where(is_visited, if_left / (chance + 1e-6), (1 - if_left) / (1 - chance))
    return np.log(odds)[::-1].cumsum(axis=0)[::-1], expected


def after_moves(places: Places, moves: list[Move]) -> Int64s:
    """Each row's place, as if the user had always had their present home and job."""
    place = places.place.copy()
    for move in sorted(moves, key=lambda move: move.day):
        place[np.isin(place, move.old) & (places.rows.day <= move.day)] = move.new
    return place
