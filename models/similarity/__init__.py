"""Forecasts from similar users: a DTW search, then a Gaussian mixture of displacements."""

from nextstop.models.similarity.index import NOBODY, SignatureIndex
from nextstop.models.similarity.model import Similarity
from nextstop.models.similarity.settings import SimilaritySettings
from nextstop.models.similarity.signatures import signatures_of

__all__ = ["NOBODY", "SignatureIndex", "Similarity", "SimilaritySettings", "signatures_of"]
