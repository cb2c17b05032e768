"""The default forecaster: a ranker of each user's places, a model of the day, and decoders."""

from nextstop.models.routine.model import Routine
from nextstop.models.routine.settings import RoutineSettings

__all__ = ["Routine", "RoutineSettings"]
