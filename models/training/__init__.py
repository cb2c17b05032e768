"""The one training loop. It serves every network, in one process or as a rank among many."""

from nextstop.models.training.course import (
    Batch,
    Course,
    Examples,
    Learner,
    Lesson,
    TrainingSettings,
    Weights,
)
from nextstop.models.training.loop import Observer, run_course
from nextstop.models.training.network import Network
from nextstop.models.training.trainer import DivergedError

__all__ = [
    "Batch",
    "Course",
    "DivergedError",
    "Examples",
    "Learner",
    "Lesson",
    "Network",
    "Observer",
    "TrainingSettings",
    "Weights",
    "run_course",
]
