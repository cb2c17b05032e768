"""The alignment layer beside one convolution per path, and the networks' trips per second.

python -m benchmarks.mtsa_speed bench/history.csv
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.destination_runs import OPTIONS
from benchmarks.timing import print_rates, seconds
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.reading import read_trips
from nextstop.data.trips.trips import Trips
from nextstop.models import registry
from nextstop.models.mtsa_sc.alignment import align
from nextstop.models.training.loop import CPU
from nextstop.models.training.ranks import Ranks
from nextstop.models.training.trainer import Trainer

SCORES = 8, 4, 12, 21, 12
"""Prefixes, and then the paper's heads, points, history trips and history points."""
TRAINED_TRIPS, ASKED_TRIPS = 512, 1000


def path_kernels(rows: int, columns: int) -> Tensor:
    """A 0/1 kernel for each path through the window. Shape (n_paths, rows, columns)."""
    if (rows, columns) == (1, 1):
        return torch.ones(1, 1, 1)
    steps = [(up, left) for up, left in ((0, 1), (1, 0), (1, 1)) if up < rows and left < columns]
    shorter = [
        functional.pad(path_kernels(rows - up, columns - left), (0, left, 0, up))
        for up, left in steps
    ]
    kernels = torch.cat(shorter)
    kernels[:, -1, -1] = 1
    return kernels


def align_by_convolutions(scores: Tensor, real: Tensor, kernels: Tensor, together: bool) -> Tensor:
    """The paper's wording: a convolution for each path, or one with a channel for each."""
    matrices, window = (scores * real).transpose(2, 3), kernels.shape[-1]
    padded = functional.pad(matrices.flatten(0, 2)[:, None], ((window - 1) // 2, window // 2) * 2)
    groups = [kernels] if together else kernels.split(1)
    sums = torch.cat([functional.conv2d(padded, group[:, None]) for group in groups], dim=1)
    return (sums.softmax(1) * sums).sum(1).view(matrices.shape).transpose(2, 3)


def time_alignment(window: int) -> None:
    scores, real = torch.randn(SCORES, requires_grad=True), torch.tensor(True)
    kernels = path_kernels(window, window)
    literal = partial(align_by_convolutions, scores, real, kernels)
    layers = {
        "nextstop": partial(align, scores, real, window, window),
        "a convolution per path": partial(literal, together=False),
        "one convolution, a channel per path": partial(literal, together=True),
    }
    rates = {}
    for name, layer in layers.items():
        torch.testing.assert_close(layer(), layers["nextstop"](), rtol=1e-4, atol=1e-4)
        rates[name] = len(scores) / seconds(lambda f=layer: f().square().sum().backward(), 2)
    title = f"Alignment, forward and backward, window {window} ({len(kernels)} paths)"
    print_rates(title, "prefixes", rates)


def time_networks(trips: Trips) -> None:
    prefixes = cut_prefixes(trips.take(np.linspace(0, trips.n_trips - 1, ASKED_TRIPS, dtype=int)))
    training, prediction = {}, {}
    for name in ("mtsa-sc", "gru", "transformer"):
        model = registry.create(name, {"epoch_examples": TRAINED_TRIPS})
        trainer = Trainer(model.plan(trips), 0, Ranks(CPU))
        training[name] = TRAINED_TRIPS / seconds(partial(trainer.train, 1, lambda step: None), 2)
        model.load_weights({name: trainer.learner.modules.state_dict()})
        predict = partial(model.predict, model.prepare(trips), prefixes)
        prediction[name] = ASKED_TRIPS / seconds(predict, 1)
    print_rates("Training with default settings, cutting of batches included", "trips", training)
    print_rates("Prediction, from prefixes to ranked places", "trips", prediction)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("history", help="a table of whole trips")
    trips = read_trips(parser.parse_args().history, OPTIONS)
    torch.set_num_threads(1)
    for window in (3, 5):
        time_alignment(window)
    time_networks(trips)


if __name__ == "__main__":
    main()
