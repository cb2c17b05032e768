"""The published search, and what is taken from each neighbour."""

import numpy as np
import pytest
from cities import records_of

from nextstop.data.questions import masked_task
from nextstop.models.similarity import SimilaritySettings
from nextstop.models.similarity.patterns import Lenders
from nextstop.models.similarity.search import random_matches


class InOrder:
    """Draws users in the order of their ids."""

    def choice(self, pool, size, replace):
        return pool[:size]


def search(distances, **given):
    """User 0's matches, where user n is `distances[n - 1]` away in the base period."""
    rows = [(0, 10, 0, 999, 999)]
    for user, distance in enumerate([0, *distances]):
        rows += [(user, day, 0, 1 + distance // 10, 1) for day in range(10)]
        rows += [(user, 10, 1, 200, 200 - user)]
    settings = SimilaritySettings.parse({"preset": "paper", **given})
    pool = np.arange(len(distances) + 1)
    matches = random_matches(masked_task(records_of(rows)), pool, 0, settings, InOrder())
    assert matches.distances.tolist() == [distances[user - 1] for user in matches.users]
    return matches.users.tolist(), matches.quality(settings), matches.stopped


@pytest.mark.parametrize(
    ("distances", "users", "quality", "stopped"),
    [
        ([400, 1500, 300, 0], [3, 1], "close", "2 close matches were found after 3"),
        ([700, 400, 300, 0], [3, 2], "close", "2 close matches were found after 3"),
        ([900, 1000, 500, 400, 0], [4, 3, 1], "acceptable", "3 acceptable matches were found"),
        ([1900, 1200, 1500, 600], [4, 2, 3], "weak", "no other user was left after 4"),
        ([1900] * 49 + [1100, 0, 0], [50, 1, 2], "weak", "the budget was spent after 50"),
    ],
)
def test_the_search_stops_by_the_published_rules(distances, users, quality, stopped):
    found = search(distances)
    assert found[:2] == (users, quality)
    assert found[2].startswith(stopped)


def test_matches_count_across_blocks_unless_the_time_limit_comes_first():
    distances = [100] + [1900] * 70 + [200]
    assert search(distances, candidates=100)[:2] == ([1, 72], "close")
    _, quality, stopped = search(distances, candidates=100, timeout_seconds=1e-9)
    assert (quality, stopped) == ("weak", "the time limit was reached after 64 candidates")


@pytest.mark.parametrize(
    ("recorded", "taken"),
    [
        (range(40), [30, 31, 32]),
        (range(30), [23, 24, 25]),
        (range(20), [16, 17, 18]),
        ([0, 5, 6], [0, 5, 6]),
    ],
)
def test_a_neighbour_gives_the_period_or_else_their_latest_on_the_same_weekdays(recorded, taken):
    rows = [(1, day, 0, 999, 999) for day in (30, 32)] + [(2, day, 0, 5, 5) for day in recorded]
    task = masked_task(records_of(rows))
    assert Lenders.of(task).period.day.tolist() == taken
