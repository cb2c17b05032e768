"""Training the listwise ranker with torch's autograd and AdamW."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from nextstop.arrays import Bools, Float32s
from nextstop.models.ranking.candidates import ABSENT, CandidateLists
from nextstop.models.ranking.network import BATCH_LISTS, RankerSettings

WARM_UP_STEPS = 20
MAX_SAMPLED_LISTS = 4096
"""Lists from which the inputs' means, spreads and ranges are estimated."""
MIN_SPREAD = 0.2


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
        parameters = [network.hidden, network.output]
        means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        counts = [p.new_zeros(()) for p in parameters]
        for step, batch in enumerate(batches):
            loss = _loss(network.log_odds(lists.take(batch)), torch.from_numpy(targets[batch]))
            gradients = list(torch.autograd.grad(loss, parameters))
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
                    maximize=False,
                    fused=True,
                )
        weights = {name: value.detach().numpy() for name, value in network.weights().items()}
    least, most = np.percentile(sample.context, [1, 99], axis=0).astype(np.float32)
    return weights | {"least_context": least, "most_context": most}


class _Network:
    """`Ranker` in torch. Its parameters apply to standardised inputs, and it starts at the prior."""

    def __init__(self, sample: CandidateLists, width: int, rng: np.random.Generator) -> None:
        n_features, n_context = sample.features.shape[2], sample.context.shape[1]
        hidden = [
            rng.normal(0, n_features**-0.5, (n_features, width)),
            rng.normal(0, 0.5 * max(n_context, 1) ** -0.5, (n_context, width)),
            np.zeros((1, width)),
        ]
        self.sizes = [len(part) for part in hidden]
        self.hidden = torch.from_numpy(np.vstack(hidden, dtype=np.float32)).requires_grad_()
        self.output = self.hidden.new_zeros(width).requires_grad_()
        self.to_raw = torch.from_numpy(_standardising_matrix(sample))

    def weights(self) -> dict[str, Tensor]:
        """The equivalent weights for raw inputs, so that the inputs need no standardised copy."""
        features, context, bias = torch.split(self.to_raw @ self.hidden, self.sizes)
        return {"features": features, "context": context, "bias": bias[0], "output": self.output}

    def log_odds(self, lists: CandidateLists) -> Tensor:
        weights = self.weights()
        shared = torch.addmm(weights["bias"], torch.from_numpy(lists.context), weights["context"])
        hidden = torch.from_numpy(lists.features) @ weights["features"]
        return torch.from_numpy(lists.prior) + hidden.add_(shared[:, None]).relu_() @ self.output


def _loss(log_odds: Tensor, targets: Tensor) -> Tensor:
    """The mean negative log-likelihood, under a softmax in which "elsewhere" has odds 1."""
    odds = log_odds.clamp(float(ABSENT), -float(ABSENT)).exp()
    observed = (odds * targets[:, :-1]).sum(dim=1) + targets[:, -1]
    return (odds.sum(dim=1).log1p() - observed.log()).mean()


def _standardising_matrix(sample: CandidateLists) -> Float32s:
    """Turns weights on standardised inputs into weights on raw ones. The bias is the last row."""
    inputs = sample.features.reshape(-1, sample.features.shape[2]), sample.context
    mean = np.concatenate([values.mean(axis=0, dtype=np.float64) for values in inputs])
    spread = np.concatenate([values.std(axis=0, dtype=np.float64) for values in inputs])
    # An input that never varied is ignored, so that it cannot mislead on other data.
    scale = (spread > 1e-6) / np.maximum(spread, MIN_SPREAD)
    matrix = np.diag(np.append(scale, 1)).astype(np.float32)
    matrix[-1, :-1] = -mean * scale
    return matrix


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
