"""MTSA-SC, a network for trip destinations, and the two networks that it is compared with."""

from nextstop.models.mtsa_sc.model import Gru, MtsaSc, Transformer
from nextstop.models.mtsa_sc.settings import GruSettings, MtsaScSettings, TransformerSettings

__all__ = ["Gru", "GruSettings", "MtsaSc", "MtsaScSettings", "Transformer", "TransformerSettings"]
