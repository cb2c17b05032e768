"""Each candidate destination's probability, from two sets of boosted trees."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Float32s
from nextstop.models.ranking.candidates import CandidateLists
from nextstop.models.ranking.trees import BoostedTrees, TreeSettings, softmax
from nextstop.models.route.settings import RouteSettings

FILES = ("nearest.txt", "precision.txt")
PRECISION_TREES = TreeSettings(trees=20, leaves=8, learning_rate=0.3)
UNFITTED_PRECISION = 0.6


@dataclass(frozen=True)
class CandidateScorer:
    """With no trees, a candidate's probability follows its share of the votes."""

    nearest: BoostedTrees | None = None
    """Which of a prefix's candidates is nearest to the destination."""
    precision: BoostedTrees | None = None
    """Whether the nearest one is a hit."""

    @classmethod
    def fit(
        cls, lists: CandidateLists, error_in_hits: Float32s, settings: RouteSettings, seed: int
    ) -> CandidateScorer:
        """`error_in_hits` is each one's distance from the destination, over the radius of a hit."""
        exists, columns = lists.exists, np.moveaxis(lists.features, 2, 0)
        if not settings.trees or not any(np.ptp(column[exists]) for column in columns):
            return cls()
        nearest = np.where(exists, error_in_hits, np.inf).argmin(axis=1)
        is_nearest = np.arange(exists.shape[1]) == nearest[:, None]
        sizes = TreeSettings(settings.trees, settings.leaves, settings.learning_rate)
        return cls(
            BoostedTrees.fit_listwise(lists, is_nearest, sizes, seed),
            BoostedTrees.fit_binary(lists, is_nearest, error_in_hits <= 1, PRECISION_TREES, seed),
        )

    def probabilities(self, lists: CandidateLists) -> tuple[Float32s, Float32s]:
        """Each candidate's probability of being the nearest, and of being the nearest and a hit."""
        scores = lists.prior.astype(np.float64)
        precision = np.full(scores.shape, UNFITTED_PRECISION)
        if self.nearest and self.precision:
            scores += self.nearest.scores(lists)
            precision = 1 / (1 + np.exp(-self.precision.scores(lists)))
        nearest = softmax(scores, lists.exists)
        return nearest.astype(np.float32), (nearest * precision).astype(np.float32)

    def files(self) -> dict[str, bytes]:
        both = zip(FILES, (self.nearest, self.precision), strict=True)
        return {name: trees.to_bytes() for name, trees in both if trees}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> CandidateScorer:
        return cls(*(BoostedTrees.from_bytes(files[name]) for name in FILES if name in files))
