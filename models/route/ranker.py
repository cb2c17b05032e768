"""Boosted trees that turn candidates' features into probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, softmax

from nextstop.arrays import Bools, Float32s, Float64s
from nextstop.models.route.features import Features
from nextstop.models.route.settings import RouteSettings

if TYPE_CHECKING:
    from lightgbm import Booster

FILES = ("nearest.txt", "precision.txt")
PRECISION_TREES = 20
UNFITTED_PRECISION = 0.6
BOOSTING = {
    "min_data_in_leaf": 100,
    "lambda_l2": 20,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "force_row_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class FeatureTable:
    names: tuple[str, ...]
    values: Float32s
    """A row for each candidate that exists. Shape (n_rows, n_names)."""
    exists: Bools
    """Shape (n_prefixes, n_candidates)."""

    @classmethod
    def of(cls, features: Features, exists: Bools) -> FeatureTable:
        values = np.stack(np.broadcast_arrays(*features.values()), axis=-1, dtype=np.float32)
        return cls(tuple(name.replace(" ", "_") for name in features), values[exists], exists)

    @classmethod
    def concatenate(cls, parts: Sequence[FeatureTable]) -> FeatureTable:
        values, exists = [part.values for part in parts], [part.exists for part in parts]
        return cls(parts[0].names, np.concatenate(values), np.concatenate(exists))

    def select(self, names: Sequence[str]) -> Float32s:
        """By name, so that saved trees still find their columns when others are added."""
        return self.values.take([self.names.index(name) for name in names], axis=1)


@dataclass(frozen=True)
class TreeRanker:
    """Two sets of trees. With none, a candidate is as likely as its share of the votes."""

    nearest: Booster | None = None
    """Which candidate is nearest to the destination: a softmax over a prefix's candidates."""
    precision: Booster | None = None
    """Whether the nearest one is a hit."""

    @classmethod
    def fit(
        cls,
        table: FeatureTable,
        miss_km: Float32s,
        hit_km: float,
        settings: RouteSettings,
        seed: int,
    ) -> TreeRanker:
        """`miss_km` is each candidate's distance from the destination."""
        import lightgbm

        exists = table.exists
        if not settings.trees or not np.ptp(table.values, 0).any():
            return cls()
        best = np.where(exists, miss_km, np.inf).argmin(axis=1)
        is_best = np.arange(exists.shape[1]) == best[:, None]
        start = _vote_scores(table)

        def listwise(scores: Float64s, _: Any) -> tuple[Float64s, Float64s]:
            chance = _chances(start + scores, exists)
            return (chance - is_best)[exists], (chance * (1 - chance))[exists]

        def train(rows: Float32s, labels: Bools, trees: int, **own: Any) -> Booster:
            data = lightgbm.Dataset(rows, labels, feature_name=list(table.names))
            fitted = lightgbm.train(BOOSTING | own | {"seed": seed}, data, trees)
            return lightgbm.Booster(model_str=fitted.model_to_string())

        shape = {"num_leaves": settings.leaves, "learning_rate": settings.learning_rate}
        nearest = train(table.values, is_best[exists], settings.trees, objective=listwise, **shape)
        small = {"objective": "binary", "num_leaves": 8, "learning_rate": 0.3}
        best_rows, is_hit = table.values[is_best[exists]], miss_km[is_best] <= hit_km
        return cls(nearest, train(best_rows, is_hit, PRECISION_TREES, **small))

    def files(self) -> dict[str, bytes]:
        both = zip(FILES, (self.nearest, self.precision), strict=True)
        return {name: trees.model_to_string().encode() for name, trees in both if trees}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> TreeRanker:
        from lightgbm import Booster

        return cls(*(Booster(model_str=files[name].decode()) for name in FILES if name in files))

    def chances(self, table: FeatureTable) -> tuple[Float32s, Float32s]:
        """Each candidate's chance to be the nearest, and to be the nearest and a hit."""
        scores = _vote_scores(table)
        precision = np.full(table.exists.shape, UNFITTED_PRECISION)
        if self.nearest and self.precision:
            scores = scores + _raw_scores(self.nearest, table)
            precision[table.exists] = expit(_raw_scores(self.precision, table))
        nearest = _chances(scores, table.exists)
        return nearest.astype(np.float32), (nearest * precision).astype(np.float32)


def _vote_scores(table: FeatureTable) -> Float64s:
    """Where boosting starts."""
    return np.log(table.select(["close_share"])[:, 0].astype(np.float64) + 0.01)


def _raw_scores(trees: Booster, table: FeatureTable) -> Float64s:
    rows = table.select(trees.feature_name())
    return np.asarray(trees.predict(rows, raw_score=True, num_threads=1))


def _chances(scores: Float64s, exists: Bools) -> Float64s:
    padded = np.full(exists.shape, -np.inf)
    padded[exists] = scores
    chances: Float64s = softmax(padded, axis=1)
    return chances
