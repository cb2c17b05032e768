"""The weight of a vote: a log-linear model of its likeness, learned for each kind of vote."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize

from nextstop.arrays import Float32s, Float64s
from nextstop.models.route.pool import Outlines
from nextstop.models.route.votes import KINDS, Votes, km_between

Coefficients = Mapping[str, list[float]]
"""For each term of `evidence`, a coefficient for each kind of vote."""

PRIOR = {"constant": -2.0, "path": -1.0, "origin": -1.0, "hours": -0.5, "trips since": -0.3}
"""Where fitting starts, and where a small history leaves it."""
PRIOR_STRENGTH = 1.0
ELSEWHERE_FIT = 0.02
"""How well "somewhere new", a vote of weight 1, explains any destination. A right vote does 1."""


def evidence(votes: Votes, prefixes: Outlines) -> dict[str, Float32s]:
    """The terms of each vote's log weight. Logarithms make weights fall as powers of distance."""
    like, prefix = votes.likeness, votes.prefix
    km, minutes = prefixes.km[prefix], prefixes.minutes[prefix]
    stop, origin = (end.take(prefix, axis=1) for end in (prefixes.end, prefixes.origin))
    to_go, from_origin = km_between(votes.position, stop), km_between(votes.position, origin)
    come = km_between(prefixes.end, prefixes.origin)[prefix]
    path, start = np.log(like.path_km + 0.05), np.log(like.origin_km + 0.1)
    hours, progress = np.log(like.hours_apart + 0.5), np.log1p(km)
    remaining = np.log((to_go + 0.3) / (km + 1))
    time_left = np.log((like.left_minutes + 2) / (minutes + 2))
    return {
        "constant": np.ones_like(km),
        "votes": np.log1p(np.diff(votes.offsets)).astype(np.float32)[prefix] - 5,
        "progress": progress,
        "stop": np.log(like.stop_km + 0.05),
        "recent": np.log(like.recent_km + 0.05),
        "path": path,
        "path by progress": path * progress,
        "origin": start,
        "origin by progress": start * progress,
        "pace": np.abs(np.log((like.done_minutes + 3) / (minutes + 3))),
        "left": np.log(like.left_km + 0.2),
        "time left": time_left,
        "much time left": np.maximum(time_left, 0),
        "remaining": remaining,
        "much remaining": np.maximum(remaining, 0),
        "directness": (from_origin + 0.1) / (come + to_go + 0.1),
        "round trip": 1 / (1 + 4 * from_origin * from_origin),
        "hours": hours,
        "hours by progress": hours * progress,
        "day type": like.same_day_type,
        "weekday": like.same_weekday,
        "age": np.log(like.age_days + 0.5),
        "today": np.exp(-np.minimum(2 * like.age_days, 20)),
        "trips since": np.log1p(like.trips_since),
        "latest": (like.trips_since == 0).astype(np.float32),
    }


def weigh(votes: Votes, prefixes: Outlines, coefficients: Coefficients) -> Float32s:
    """Each vote's weight. Shape (n_votes,)."""
    kind = votes.likeness.kind.astype(np.intp)
    total = np.zeros(len(kind), np.float32)
    for name, values in evidence(votes, prefixes).items():
        of_kind = coefficients.get(name, [PRIOR.get(name, 0.0)] * len(KINDS))
        total += np.array(of_kind, np.float32).take(kind) * values
    weights: Float32s = np.exp(np.clip(total, -30, 30))
    return weights


def fit_coefficients(votes: Votes, prefixes: Outlines, fits: Float32s) -> Coefficients:
    """The likeliest coefficients, given how well each vote `fits` its prefix's destination."""
    terms = evidence(votes, prefixes)
    of_kind = [np.flatnonzero(votes.likeness.kind == kind) for kind in KINDS]
    tables = [np.stack([values[rows] for values in terms.values()]) for rows in of_kind]
    prefix, fits = (array[np.concatenate(of_kind)] for array in (votes.prefix, fits))
    bounds = np.cumsum([len(rows) for rows in of_kind])[:-1]
    prior = np.tile([PRIOR.get(name, 0.0) for name in terms], (len(KINDS), 1))
    # The terms are strongly correlated. On whitened ones the search needs far fewer steps.
    bases = [_whitening(table) for table in tables]
    n_prefixes = len(votes.offsets) - 1

    def coefficients_at(point: Float64s) -> Float64s:
        return prior + np.einsum("kij,kj->ki", bases, point.reshape(prior.shape))

    def loss(point: Float64s) -> tuple[float, Float64s]:
        current = coefficients_at(point)
        logs = [row.astype(np.float32) @ table for row, table in zip(current, tables, strict=True)]
        weight = np.exp(np.clip(np.concatenate(logs), -30, 30))
        everything = np.bincount(prefix, weight, n_prefixes) + 1
        right = np.bincount(prefix, weight * fits, n_prefixes) + ELSEWHERE_FIT
        by_all, by_right = ((1 / total).astype(np.float32)[prefix] for total in (everything, right))
        slopes = np.split(weight * (by_all - fits * by_right), bounds)
        pull = PRIOR_STRENGTH * (current - prior)
        gradient = pull + [table @ slope for table, slope in zip(tables, slopes, strict=True)]
        value = np.log(everything / right).sum() + (pull * (current - prior)).sum() / 2
        return value / n_prefixes, np.einsum("kij,ki->kj", bases, gradient).ravel() / n_prefixes

    found = minimize(
        loss, np.zeros(prior.size), jac=True, method="L-BFGS-B", options={"maxiter": 40}
    )
    return dict(zip(terms, coefficients_at(found.x).T.tolist(), strict=True))


def _whitening(table: Float32s) -> Float64s:
    sample = table[:, :: max(table.shape[1] // 20_000, 1)].astype(np.float64)
    moments = sample @ sample.T / max(sample.shape[1], 1) + 0.01 * np.eye(len(table))
    return np.linalg.inv(np.linalg.cholesky(moments)).T.astype(np.float64)
