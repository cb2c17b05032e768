"""Explain one user's prediction, as facts and tables for people to read."""

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s, offsets_of
from nextstop.data.trajectories import Trajectories
from nextstop.models.base import Explanation
from nextstop.models.similarity.blend import Blend
from nextstop.models.similarity.patterns import Patterns
from nextstop.models.similarity.search import Neighbours, Quality
from nextstop.models.similarity.settings import SimilaritySettings


def quality_in_words(settings: SimilaritySettings) -> dict[Quality, str]:
    close = f"{settings.close_matches} or more under DTW {settings.close_distance:g}"
    acceptable = f"{settings.acceptable_matches} or more under DTW {settings.acceptable_distance:g}"
    return {
        "close": f"close matches ({close})",
        "acceptable": f"acceptable matches ({acceptable})",
        "weak": "weak matches (too few under either threshold)",
        "none": "no similar user, predicted from their own history",
    }


def explanation_of(
    ids: pa.Array,
    settings: SimilaritySettings,
    matches: Neighbours,
    patterns: Patterns,
    blend: Blend,
    steps: Trajectories,
    times: Int64s,
    components: Int64s,
) -> Explanation:
    """`steps` is the prediction. `times` and `components` have an entry for each of its rows."""
    starts = offsets_of(patterns.counts)
    shares = np.add.reduceat(patterns.weight, starts[:-1], dtype=np.float64)
    if len(matches.users) and not settings.own_history:
        shares[0] = 0
    shares /= shares.sum()
    day = patterns.day
    mixture, weights = blend.mixture, blend.component_weights[:, times]
    facts: dict[str, str | int | float] = {
        "compared": "signatures" if settings.search == "exact" else "full sequences",
        "match quality": quality_in_words(settings)[matches.quality(settings)],
        "search stopped": matches.stopped,
        "anchor": f"{settings.anchor}, cell ({blend.anchor[0]}, {blend.anchor[1]})",
        "share of own history": float(shares[0]),
    }
    similar = {
        "uid": ids.take(matches.users),
        "DTW distance": matches.distances.astype(np.float64),
        "records used": patterns.counts[1:],
        "from day": day[starts[1:-1]],
        "to day": day[starts[2:] - 1],
        "share": shares[1:],
    }
    gaussians = {
        "component": np.arange(len(mixture.weights)),
        "weight": mixture.weights,
        "mean dx": mixture.means[:, 0],
        "mean dy": mixture.means[:, 1],
        "variance x": mixture.covariances[:, 0, 0],
        "variance y": mixture.covariances[:, 1, 1],
        "covariance": mixture.covariances[:, 0, 1],
    }
    chosen = {
        "d": steps.day,
        "t": steps.slot,
        "x": steps.x,
        "y": steps.y,
        "component": components,
        "weight then": weights[components, np.arange(len(times))]
        / weights.sum(axis=0, dtype=float),
    }
    tables = {"similar users": similar, "mixture": gaussians, "steps": chosen}
    return Explanation(facts, {title: pa.table(columns) for title, columns in tables.items()})
