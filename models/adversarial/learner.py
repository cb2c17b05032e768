"""The two losses (the paper's equations 8 and 9), and the trained generator's predictions."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from nextstop.models.adversarial.networks import Discriminator, Generator
from nextstop.models.adversarial.settings import AdversarialSettings
from nextstop.models.training import Batch, Learner


class AdversarialLearner(Learner):
    """A generator and, unless `adversarial_weight` is 0, its discriminator."""

    settings: AdversarialSettings

    def __init__(
        self,
        settings: AdversarialSettings,
        slots_per_day: int,
        centre: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self.generator = Generator(settings, slots_per_day, centre)
        super().__init__(settings, generator=self.generator)
        if settings.adversarial_weight:
            self.modules["discriminator"] = Discriminator(settings)

    def losses(self, tracked: Mapping[str, nn.Module], batch: Batch) -> dict[str, Tensor]:
        """Compute the losses. The point head proposes one point. The choice head proposes all its
        candidates, and each term is then its exact expectation under their probabilities."""
        settings, encode = self.settings, self.generator.coordinates.encode
        output, truth = tracked["generator"](batch), encode(batch["truth"][:, None], batch)
        if settings.head == "point":
            points, probability, terms = output, torch.ones_like(output[..., 0]), {}
        else:
            points, probability = encode(batch["candidates"], batch), output[:, :-1].softmax(1)
            terms = {"choice": nn.functional.cross_entropy(output, _target_index(batch))}
        terms["squared"] = _expected(probability, (points - truth).square().sum(2))
        generator = terms.get("choice", 0) + settings.distance_weight * terms["squared"]
        if settings.adversarial_weight:
            window = encode(batch["window"], batch)
            logits = tracked["discriminator"](window, torch.cat([truth, points.detach()], dim=1))
            real, proposed = logits[:, 0], logits[:, 1:]
            # softplus(-z) is -log D, and softplus(z) is -log(1 - D).
            terms["discriminator"] = softplus(-real).mean() + _expected(
                probability.detach(), softplus(proposed)
            )
            if settings.head == "point":
                fake_logits = self.modules["discriminator"](window, points)
            else:
                fake_logits = proposed.detach()
            terms["fooling"] = _expected(probability, softplus(-fake_logits))
            generator = generator + settings.adversarial_weight * terms["fooling"]
        return {"generator": generator, **terms}

    def scores(self, batch: Batch) -> dict[str, Tensor]:
        cells, _, answer = self.propose(batch)
        distance = (cells[torch.arange(len(cells)), answer] - batch["truth"]).norm(dim=1)
        # One minus GEO-BLEU's closeness: unlike distance, it gives nothing for lying in between.
        return {"error": 1 - (-0.5 * distance).exp(), "cells_off": distance, "exact": distance == 0}

    def propose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the proposed cells, their probabilities, and the index of the predicted one.

        Shapes (batch, n, 2), (batch, n) and (batch,).
        """
        output = self.generator(batch)
        if self.settings.head == "point":
            probability = torch.ones_like(output[..., 0])
            cells = self.generator.coordinates.decode(output, batch)
            return cells, probability, probability.argmax(1)
        cells, probability = batch["candidates"], output.softmax(1)[:, :-1]
        dx, dy = (axis[:, :, None] - axis[:, None] for axis in cells.permute(2, 0, 1).contiguous())
        cells_off = (dx.mul_(dx).add_(dy.mul_(dy)).sqrt_().mul_(probability[:, None])).sum(2)
        return cells, probability, (probability - self.settings.hedging * cells_off).argmax(1)

    def optimiser(self, name: str) -> torch.optim.Optimizer:
        optimiser = super().optimiser(name)
        if self.settings.head == "point" and self.settings.adversarial_weight:
            # With Adam's usual momentum, each network overshoots the other's last move.
            optimiser.param_groups[0]["betas"] = (0.5, 0.999)
        return optimiser


def _expected(probability: Tensor, values: Tensor) -> Tensor:
    return (probability * values).sum(1).mean()


def _target_index(batch: Batch) -> Tensor:
    """Return the index of the first candidate that is the true cell, else of "anywhere else"."""
    hit = (batch["candidates"] == batch["truth"][:, None]).all(2)
    return nn.functional.pad(hit.byte(), (0, 1), value=1).argmax(1)
