"""The interface of models that the training loop fits."""

from abc import ABC, abstractmethod

import torch

from nextstop.errors import InputError
from nextstop.models.base import Model
from nextstop.models.training.loop import CPU, run_plan
from nextstop.models.training.plan import TrainingPlan, TrainingSettings, TrainingUnit, Weights


class Network[SettingsT: TrainingSettings, DataT](Model[SettingsT], ABC):
    """List it before the task's interface: `class M(Network[S, Data], Forecaster[S, Pool])`."""

    device = CPU
    """Where `fit` and predictions compute."""

    def fit(self, data: DataT, /) -> None:
        """Train in this process. `pipelines.train` spreads the same plan over workers."""
        self.load_weights(run_plan(self.plan(data), self.device))

    def plan(self, data: DataT) -> TrainingPlan:
        return TrainingPlan.of(self.name, self.settings, self.seed, self.training_units(data))

    def use_gpu(self) -> None:
        if not torch.cuda.is_available():
            raise InputError("--gpu was given, and PyTorch finds no CUDA GPU here. Leave it out.")
        self.device = torch.device("cuda", torch.cuda.current_device())

    @abstractmethod
    def training_units(self, data: DataT) -> list[TrainingUnit]:
        """Build the training units for `data`. The same seed must give the same units.

        Called once, before training and not on workers, so it may also keep on `self` whatever
        needs no gradients, such as a vocabulary.
        """

    @abstractmethod
    def load_weights(self, weights: Weights) -> None:
        """Predict with these weights from now on."""
