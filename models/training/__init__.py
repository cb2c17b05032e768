"""The one training loop. It serves every network, in one process or as a rank among many."""

from nextstop.models.training.loop import Observer, run_plan
from nextstop.models.training.network import Network
from nextstop.models.training.plan import (
    Arrays,
    Batch,
    Examples,
    Learner,
    TrainingPlan,
    TrainingSettings,
    TrainingUnit,
    Weights,
)
from nextstop.models.training.trainer import DivergedError

__all__ = [
    "Arrays",
    "Batch",
    "DivergedError",
    "Examples",
    "Learner",
    "Network",
    "Observer",
    "TrainingPlan",
    "TrainingSettings",
    "TrainingUnit",
    "Weights",
    "run_plan",
]
