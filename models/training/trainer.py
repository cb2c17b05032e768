"""Train one unit on one rank: its steps, its validation and its state."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from nextstop.arrays import Int64s
from nextstop.errors import InputError, NextstopError
from nextstop.models.training.plan import Batch, Examples, TrainingPlan, to_tensors
from nextstop.models.training.ranks import Ranks

STEPS_BETWEEN_CHECKS = 32
"""Reading a loss makes a GPU and all ranks wait, so it is done only this often."""
VALIDATION_BATCHES = 4
"""Without gradients, this many batches fit where one did."""
MODULES, OPTIMISERS = "modules/", "optimisers/"


class DivergedError(NextstopError):
    """A loss, a weight or a score is no longer a number."""


class Trainer:
    """All randomness of an epoch follows from the seed, the unit, the epoch and the rank.

    So those are the whole random state, and a resumed run repeats an unbroken one.
    """

    def __init__(self, plan: TrainingPlan, index: int, ranks: Ranks) -> None:
        self.settings, self.unit, self.ranks = plan.settings, plan.units[index], ranks
        self._key = [plan.seed % 2**64, index]
        self._seed(epoch=0, rank=0)
        self.learner = self.unit.learner()
        modules = self.learner.modules.to(ranks.device)
        self._tracked = {name: ranks.track(module) for name, module in modules.items()}
        self._optimisers = {name: self.learner.optimiser(name) for name in modules}
        self._parameters = {name: list(module.parameters()) for name, module in modules.items()}
        for optimiser in self._optimisers.values():
            for group in optimiser.param_groups:
                group["max_lr"] = group["lr"]
        self._n_validation = int(self.unit.validation.counts.sum())
        sizes = ranks.gather([int(self.unit.training.counts.sum()), self._n_validation])
        training, self.validation_size = map(int, sizes.sum(0))
        if not training:
            raise InputError(f"{plan.model} has no examples to learn from in this data.")
        batch_size = min(self.settings.batch_size, training)
        self._own_batch = math.ceil(batch_size / ranks.count)
        examples = max(training, self.unit.min_steps * batch_size)
        self.steps = math.ceil(min(examples, self.settings.epoch_examples) / batch_size)

    def train(self, epoch: int, on_step: Callable[[int], None]) -> dict[str, float]:
        """Take the steps of `epoch`, counted from 1, and return their mean losses."""
        random = self._seed(epoch, self.ranks.rank)
        wanted = self.steps * self._own_batch
        examples = self.unit.training
        if self.unit.stream and (fresh := self.unit.stream.draw(random)).counts.any():
            examples = fresh
        size = int(examples.counts.sum())
        drawn = random.choice(size, min(wanted, size), replace=False)
        batches = np.resize(drawn, (self.steps, self._own_batch))
        self.learner.modules.train()
        totals = torch.zeros((), device=self.ranks.device)
        for step, batch in enumerate(self._batches(examples, batches, random), 1):
            progress = (epoch - 1 + (step - 0.5) / self.steps) / self.settings.epochs
            losses = self.step(batch, progress)
            totals = totals + torch.stack([loss.detach().float() for loss in losses.values()])
            if step % STEPS_BETWEEN_CHECKS == 0 or step == self.steps:
                values = (self.ranks.gather(totals).mean(0) / step).tolist()
                means = {f"{name}_loss": value for name, value in zip(losses, values, strict=True)}
                self._require_finite(means, epoch)
                on_step(step)
        self._require_same_weights(epoch)
        return means

    def step(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Take one optimiser step for every module, each on its own loss."""
        with self.ranks.mixed_precision():
            losses = self.learner.losses(self._tracked, batch)
        # All gradients come first: one module's loss may pass through another's weights.
        for name, parameters in self._parameters.items():
            torch.autograd.backward(losses[name], inputs=[p for p in parameters if p.requires_grad])
        for name, optimiser in self._optimisers.items():
            for group in optimiser.param_groups:
                group["lr"] = group["max_lr"] * self.learner.schedule(progress)
            limit = self.settings.gradient_clip
            torch.nn.utils.clip_grad_norm_(self._parameters[name], limit, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        return losses

    @torch.no_grad()
    def validate(self, epoch: int) -> dict[str, float]:
        """Mean scores over all ranks, on the same examples in every epoch."""
        random = self._seed(0, self.ranks.rank)
        share = min(1, self.settings.validation_examples / max(self.validation_size, 1))
        size = self._n_validation
        chosen = np.sort(random.choice(size, math.ceil(size * share), replace=False))
        self.learner.modules.eval()
        totals: dict[str, float] = defaultdict(float)
        length = VALIDATION_BATCHES * self._own_batch
        batches = [chosen[first : first + length] for first in range(0, len(chosen), length)]
        for batch in self._batches(self.unit.validation, batches, random):
            for name, values in self.learner.scores(batch).items():
                totals[name] += float(values.sum(dtype=torch.float64))
        totals = self.ranks.add({**totals, "": len(chosen)})
        examples = totals.pop("")
        means = {f"validation_{name}": total / examples for name, total in totals.items()}
        self._require_finite(means, epoch)
        return means

    def state(self) -> dict[str, Tensor]:
        """A copy of every module's weights and every optimiser's moments, on the CPU."""
        state = {MODULES + key: value for key, value in self.learner.modules.state_dict().items()}
        for name, optimiser in self._optimisers.items():
            for parameter, moments in optimiser.state_dict()["state"].items():
                for moment, value in moments.items():
                    state[f"{OPTIMISERS}{name}/{parameter}/{moment}"] = value
        return {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}

    def load(self, state: dict[str, Tensor]) -> None:
        self.learner.modules.load_state_dict(strip_prefix(MODULES, state))
        for name, optimiser in self._optimisers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in strip_prefix(f"{OPTIMISERS}{name}/", state).items():
                parameter, moment = key.split("/")
                moments[int(parameter)][moment] = value.clone()
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})

    def _seed(self, epoch: int, rank: int) -> np.random.Generator:
        random = np.random.default_rng([*self._key, epoch, rank])
        torch.manual_seed(random.integers(2**63))
        return random

    def _batches(
        self, source: Examples, batches: Iterable[Int64s], random: np.random.Generator
    ) -> Iterator[Batch]:
        device = self.ranks.device
        prepared = (source.batch(examples, random) for examples in batches)
        for arrays in _prefetched(prepared) if device.type == "cuda" else prepared:
            yield to_tensors(arrays, device)

    def _require_finite(self, values: dict[str, float], epoch: int) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise DivergedError(
                    f"{self.unit.name}: the {name.replace('_', ' ')} became {value} in epoch "
                    f"{epoch}. Try a lower learning_rate than {self.settings.learning_rate:g}."
                )

    def _require_same_weights(self, epoch: int) -> None:
        own = [w.detach().sum(dtype=torch.float64) for w in self.learner.modules.parameters()]
        sums = self.ranks.gather(torch.stack(own))
        self._require_finite({"sum_of_weights": float(sums.sum())}, epoch)
        if not torch.allclose(sums, sums[:1], rtol=1e-9, atol=1e-9):
            raise RuntimeError(f"{self.unit.name}: the ranks' weights differ after epoch {epoch}.")


def _prefetched[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the same items, making each on a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item


def strip_prefix(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries whose keys begin with `prefix`, with that prefix removed."""
    return {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
