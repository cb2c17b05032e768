"""Training the listwise ranker with torch's autograd and AdamW."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from nextstop.arrays import Bools, Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.ranking.candidates import CandidateLists
from nextstop.models.ranking.network import BATCH_LISTS, RankerSettings

WARM_UP_STEPS = 20
MAX_SAMPLED_LISTS = 4096
"""Lists from which the inputs' means, spreads and ranges are estimated."""
MIN_SPREAD = 0.2
MIN_LIKELIHOOD = 1e-20
"""Keeps the loss finite when the observed outcome has no probability."""


def train(
    lists: CandidateLists,
    targets: Float32s | Bools,
    settings: RankerSettings,
    rng: np.random.Generator,
) -> dict[str, Float32s]:
    """The weights of a `Ranker`. The learning rate rises linearly, then falls linearly to 0."""
    sample = lists.take(slice(None, None, len(targets) // MAX_SAMPLED_LISTS + 1))
    n_batches = -(-len(targets) // BATCH_LISTS)
    batches = (
        batch
        for _ in range(settings.epochs)
        for batch in np.array_split(rng.permutation(len(targets)), n_batches)
    )
    with _one_thread_with_gradients():
        network = _Network(sample, settings.width, rng)
        parameters = list(network.parameters.values())
        means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        counts = [p.new_zeros(()) for p in parameters]
        for step, batch in enumerate(batches):
            fit = _log_likelihood(network.log_odds(lists, batch), torch.from_numpy(targets[batch]))
            gradients = list(torch.autograd.grad(fit, parameters))
            share = min((step + 1) / WARM_UP_STEPS, 1 - step / (settings.epochs * n_batches))
            # The class `AdamW` would import torch's compiler, which takes as long as torch.
            with torch.no_grad():
                adamw(
                    *(parameters, gradients, means, squares, [], counts),
                    lr=settings.learning_rate * share,
                    weight_decay=settings.weight_decay,
                    beta1=0.9,
                    beta2=0.99,
                    eps=1e-8,
                    amsgrad=False,
                    maximize=True,
                    fused=True,
                )
    least, most = np.percentile(sample.context, [1, 99], axis=0).astype(np.float32)
    return network.weights() | {"least_context": least, "most_context": most}


class _Network:
    """`Ranker` in torch, on standardised inputs. Its output starts at 0, which gives the prior."""

    def __init__(self, sample: CandidateLists, width: int, rng: np.random.Generator) -> None:
        n_features, n_context = sample.features.shape[2], sample.context.shape[1]
        initial = {
            "features": rng.normal(0, n_features**-0.5, (n_features, width)),
            "context": rng.normal(0, 0.5 * max(n_context, 1) ** -0.5, (n_context, width)),
            "bias": np.zeros(width),
            "output": np.zeros(width),
        }
        self.parameters = {
            name: torch.from_numpy(values.astype(np.float32)).requires_grad_()
            for name, values in initial.items()
        }
        self.scaling = {
            "features": _standardising(sample.features),
            "context": _standardising(sample.context[:, None]),
        }

    def log_odds(self, lists: CandidateLists, batch: Int64s) -> Tensor:
        weights = self.parameters
        features = torch.from_numpy(_scaled(lists.features, batch, *self.scaling["features"]))
        context = _scaled(lists.context[:, None], batch, *self.scaling["context"])
        shared = torch.addmm(weights["bias"], torch.from_numpy(context[:, 0]), weights["context"])
        hidden = (features @ weights["features"]).add_(shared[:, None]).relu_()
        return torch.from_numpy(lists.prior[batch]) + hidden @ weights["output"]

    def weights(self) -> dict[str, Float32s]:
        """The equivalent weights for inputs that are not standardised."""
        weights = {name: values.detach().numpy().copy() for name, values in self.parameters.items()}
        for name, (mean, scale) in self.scaling.items():
            weights[name] *= scale[:, None]
            weights["bias"] -= (mean[:, None] * weights[name]).sum(axis=0)
        return weights


def _log_likelihood(log_odds: Tensor, targets: Tensor) -> Tensor:
    """The mean over lists, under a softmax in which "elsewhere" has log-odds 0."""
    probability = torch.nn.functional.pad(log_odds, (0, 1)).softmax(dim=1)
    return (probability * targets).sum(dim=1).add_(MIN_LIKELIHOOD).log().mean()


def _standardising(values: Float32s) -> tuple[Float32s, Float32s]:
    """Each input's mean and inverse spread over the first two axes. Shapes (n_inputs,)."""
    # Differences from the first value keep float32 sums accurate, and a constant's exactly 0.
    first = values[0, 0]
    sums = np.zeros((2, len(first)))
    for start in range(0, len(values), BATCH_LISTS):
        shifted = values[start : start + BATCH_LISTS] - first
        sums += np.einsum("lcf->f", shifted), np.einsum("lcf,lcf->f", shifted, shifted)
    shift, square = sums / (values.shape[0] * values.shape[1])
    spread = np.sqrt(np.maximum(square - shift**2, 0))
    # An input that never varied is ignored, so that it cannot mislead on other data.
    scale = (spread > 1e-6) / np.maximum(spread, MIN_SPREAD)
    return (first + shift).astype(np.float32), scale.astype(np.float32)


@kernel
def _scaled(values: Float32s, rows: Int64s, mean: Float32s, scale: Float32s) -> Float32s:
    """`(values[rows] - mean) * scale` in one pass."""
    scaled = np.empty((len(rows), values.shape[1], len(mean)), np.float32)
    for i, row in enumerate(rows):
        for k in range(values.shape[1]):
            for column in range(len(mean)):
                scaled[i, k, column] = (values[row, k, column] - mean[column]) * scale[column]
    return scaled


@contextmanager
def _one_thread_with_gradients() -> Iterator[None]:
    """The rounding of sums depends on the number of threads. The caller's state is restored."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
