"""A ranker's scores in plain words."""

from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float32s, Int64s
from nextstop.models.ranking.candidates import probabilities, top_columns
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.simd import LANES
from nextstop.models.routine.views import view_field

SHOWN_CANDIDATES = 3
SHOWN_PLACES = 10
MIN_EFFECT = 0.05
"""A reason is given only if it adds this much to a candidate's log-odds."""

OTHER_FEATURE_SHARE = 0.02
"""The part of the built-in score that is credited to a feature that is not a view."""

REASONS = {
    "often there at this time of day": ["time"],
    "often there on this kind of day": ["weekday", "on such a day", "near on such a day"],
    "there on the nearest recorded days": ["recency", "share of last days", "days since last"],
    "one of the most visited places": ["frequency", "visits", "share of visits", "share of days"],
    "there when the phone recorded in this pattern": ["rhythm", "gap before", "gap after"],
    "near other likely places": ["around", "district", "from likeliest", "from home"],
    "near the closest known record": ["from nearest record", "from other side"],
    "similar users go there": ["neighbours"],
    "busy in this city": ["city"],
}
NO_REASON = "no likelier place is known"


def candidate_table(candidates: SlotCandidates, ranker: Ranker, answer: Int64s) -> pa.Table:
    """The likeliest candidates of each asked slot, with the two main reasons for each."""
    places, episode = candidates.places, candidates.places.episode
    log_odds, effects = ranker.log_odds(candidates.lists), _effects(candidates, ranker)
    row, column, ranked = likeliest_with_reasons(log_odds, effects, list(REASONS), len(places))
    cells, asked = places.cells[candidates.place[row, column]], episode.asked[row]
    return pa.table(
        {
            "d": episode.timeline.day[asked],
            "t": episode.timeline.slot[asked],
            "answer x": answer[row, 0],
            "answer y": answer[row, 1],
            "rank": ranked.pop("rank"),
            "x": cells[:, 0],
            "y": cells[:, 1],
            **ranked,
        }
    )


def likeliest_with_reasons(
    log_odds: Float32s, effects: Float32s, reasons: list[str], n_places: int
) -> tuple[Int64s, Int64s, dict[str, Any]]:
    """The rows and columns of the candidates to show, and their rank, probability and reasons."""
    shown = min(SHOWN_CANDIDATES, n_places, log_odds.shape[1])
    row, column = np.repeat(np.arange(len(log_odds)), shown), top_columns(log_odds, shown).ravel()
    main = top_columns(effects[row, column], 2)
    strong = np.take_along_axis(effects[row, column], main, axis=1) >= MIN_EFFECT
    pairs = zip(np.array(reasons)[main], strong, strict=True)
    columns = {
        "rank": np.tile(np.arange(1, shown + 1), len(log_odds)),
        "probability": probabilities(log_odds)[row, column],
        "reasons": ["; ".join(names[kept]) or NO_REASON for names, kept in pairs],
    }
    return row, column, columns


def place_table(candidates: SlotCandidates) -> pa.Table:
    """The user's most visited places."""
    places = candidates.places
    shown = np.flatnonzero(places.visits)[:SHOWN_PLACES]
    return pa.table(
        {
            "x": places.x[shown],
            "y": places.y[shown],
            "records": places.visits[shown],
            "days": places.presence[shown].sum(axis=1).astype(np.int64),
        }
    )


def _effects(candidates: SlotCandidates, ranker: Ranker) -> Float32s:
    """What each reason adds to each candidate's log-odds. (n_asked, n_candidates, n_reasons).

    The built-in score is credited to the views in proportion to their shares of it.
    """
    themes = [name.partition(" view ")[0] for name in candidates.lists.names]
    groups = np.array([np.isin(themes, features) for features in REASONS.values()])
    share = np.full(len(themes), OTHER_FEATURE_SHARE, np.float32)
    share[:LANES] = view_field("share", candidates.timed) / 100
    return ranker.group_effects(candidates.lists, groups, share)
