"""A presence forecast's scores in plain words."""

import numpy as np
import pyarrow as pa

from nextstop.data.io.output_columns import DEGREE_DECIMALS
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import CELL_PARTS, Evidence
from nextstop.models.forecaster import Objective
from nextstop.models.ranking.candidates import probabilities
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.explanation import SHOWN_PLACES, likeliest_with_reasons
from nextstop.models.routine.presence.answering import PlaceCandidates

REASONS = {
    "often there at this time of day": ["usual", "any day", "share", "time", "part of day"],
    "often there on this kind of day": ["kind of day", "weekday"],
    "there in the last few days": ["last days", "share of last days", "days since last"],
    "one of the most visited places": ["all day", "share of days"],
    "recorded there at about this time": ["recorded"],
    "stayed there while nothing was recorded": ["stayed", "unsure"],
    "near other likely places": ["around", "around lately", "from likeliest"],
    "last seen there": ["from last place", "still there"],
}
BUILT_IN_SHARES = {"usual": 0.4, "kind of day": 0.2, "last days": 0.2, "all day": 0.2}
"""The features to which the built-in score is credited."""


def presence_tables(
    candidates: PlaceCandidates, ranker: Ranker, objective: Objective
) -> dict[str, pa.Table]:
    places, lists, asked = candidates.places, candidates.lists, candidates.asked
    log_odds, spots = ranker.log_odds(lists), places.spots
    groups = np.array([np.isin(lists.names, features) for features in REASONS.values()])
    linear = np.array([BUILT_IN_SHARES.get(name, 0) for name in lists.names], np.float32)
    effects = ranker.group_effects(lists, groups, linear)
    row, place, ranked = likeliest_with_reasons(log_odds, effects, list(REASONS), len(places))
    best = candidates.best_spots(probabilities(log_odds), objective)[row]
    answer = places.cells[spots.place[best]] + (spots.within[best] + 0.5) / CELL_PARTS - 0.5
    lat, lng = np.round(cell_centers(asked.grid, *answer.T), DEGREE_DECIMALS)
    when = {"d": asked.day[row], "t": asked.slot[row], "answer lat": lat, "answer lng": lng}
    where = {"rank": ranked.pop("rank"), "x": places.cells[place, 0], "y": places.cells[place, 1]}
    tables = {
        "most visited places": _place_table(candidates),
        "candidates": pa.table(when | where | ranked),
    }
    if moves := candidates.moves:
        old, new = places.cells[np.transpose([(move.old[0], move.new) for move in moves])]
        since = {"d": [move.day for move in moves], "t": [0] * len(moves)}
        ends = {"old x": old[:, 0], "old y": old[:, 1], "new x": new[:, 0], "new y": new[:, 1]}
        tables["changes of home or job"] = pa.table(since | ends)
    return tables


def _place_table(candidates: PlaceCandidates) -> pa.Table:
    places = candidates.places
    shown = np.arange(min(len(places), SHOWN_PLACES))
    there, is_recorded = places.place == shown[:, None], places.rows.evidence == Evidence.RECORDED
    return pa.table(
        {
            "x": places.cells[shown, 0],
            "y": places.cells[shown, 1],
            "records": (there & is_recorded).sum(axis=1),
            "inferred slots": (there & ~is_recorded).sum(axis=1),
            "days": [len(np.unique(places.rows.day[rows])) for rows in there],
        }
    )
