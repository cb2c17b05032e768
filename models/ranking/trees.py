"""Gradient-boosted trees over lists of candidates, trained by LightGBM."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nextstop.arrays import Bools, Float64s
from nextstop.models.ranking.candidates import ABSENT, CandidateLists
from nextstop.models.ranking.imports import import_heavy

if TYPE_CHECKING:
    from lightgbm import Booster

BOOSTING = {
    "min_data_in_leaf": 100,
    "lambda_l2": 20,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "force_row_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True)
class TreeSettings:
    trees: int
    leaves: int
    learning_rate: float


@dataclass(frozen=True)
class BoostedTrees:
    """Trees that score each candidate from its named features. They do not use the context."""

    booster: Booster

    @classmethod
    def fit_listwise(
        cls, lists: CandidateLists, is_true: Bools, settings: TreeSettings, seed: int
    ) -> BoostedTrees:
        """Scores that correct the prior under `softmax`. `is_true` marks one candidate a list."""
        exists = lists.exists
        scores, labels = np.zeros(exists.shape), is_true[exists]

        # LightGBM has no softmax over groups of rows, and takes a custom loss as its derivatives.
        def objective(current: Float64s, _: Any) -> tuple[Float64s, Float64s]:
            scores[exists] = current
            probability = softmax(lists.prior + scores, exists)[exists]
            return probability - labels, probability * (1 - probability)

        return cls._fit(lists, exists, labels, objective, settings, seed)

    @classmethod
    def fit_binary(
        cls, lists: CandidateLists, among: Bools, labels: Bools, settings: TreeSettings, seed: int
    ) -> BoostedTrees:
        """Scores that are the log-odds of `labels`, learned from the candidates in `among`."""
        return cls._fit(lists, among, labels[among], "binary", settings, seed)

    @classmethod
    def _fit(
        cls,
        lists: CandidateLists,
        among: Bools,
        labels: Bools,
        objective: Any,
        settings: TreeSettings,
        seed: int,
    ) -> BoostedTrees:
        import_heavy("lightgbm")
        import lightgbm

        names = [name.replace(" ", "_") for name in lists.names]
        data = lightgbm.Dataset(lists.features[among], labels, feature_name=names)
        own = {"num_leaves": settings.leaves, "learning_rate": settings.learning_rate}
        parameters = BOOSTING | own | {"objective": objective, "seed": seed}
        fitted = lightgbm.train(parameters, data, settings.trees)
        # Reloading drops the training data, and the objective, which cannot be pickled.
        return cls.from_bytes(cls(fitted).to_bytes())

    def scores(self, lists: CandidateLists) -> Float64s:
        """Each candidate's raw score, and 0 for padding. Shape (n_lists, n_candidates)."""
        names, exists = [name.replace(" ", "_") for name in lists.names], lists.exists
        selected = lists._replace(names=tuple(names)).select(self.booster.feature_name())
        scores = np.zeros(exists.shape)
        rows = selected.features[exists]
        scores[exists] = self.booster.predict(rows, raw_score=True, num_threads=1)
        return scores

    def to_bytes(self) -> bytes:
        """LightGBM's text format."""
        return self.booster.model_to_string().encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> BoostedTrees:
        import_heavy("lightgbm")
        from lightgbm import Booster

        return cls(Booster(model_str=content.decode()))


def softmax(scores: Float64s, exists: Bools) -> Float64s:
    """Probabilities that sum to 1 over the candidates that exist in each list."""
    odds = np.exp(scores.clip(ABSENT, -ABSENT)) * exists
    shares: Float64s = odds / odds.sum(axis=1, keepdims=True)
    return shares
