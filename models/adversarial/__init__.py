"""A Transformer that predicts the next record, trained against a discriminator."""

from nextstop.models.adversarial.model import Adversarial
from nextstop.models.adversarial.settings import AdversarialSettings

__all__ = ["Adversarial", "AdversarialSettings"]
