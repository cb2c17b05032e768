"""A toy plan for tests of the training loop: fit a noisy line, against a second module."""

import os
import signal
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from nextstop.arrays import offsets_of, rows_of_groups
from nextstop.models.training import Learner, TrainingPlan, TrainingSettings, TrainingUnit


@dataclass(frozen=True)
class Points:
    counts: np.ndarray
    x: np.ndarray
    slope: float = 3.0

    def take(self, users):
        rows, _ = rows_of_groups(offsets_of(self.counts), users)
        return replace(self, counts=self.counts[users], x=self.x[rows])

    def batch(self, examples, random):
        x = self.x[examples, None].astype(np.float32)
        return {"x": x, "y": self.slope * x + random.normal(0, 0.01, x.shape).astype(np.float32)}


class Line(Learner):
    """It uses dropout, so torch's random state matters. It can fail at a given step, and leave
    in `folder` what its rank has seen and learned."""

    def __init__(self, settings, nan_at=None, kill_at=None, folder=None):
        line = nn.Sequential(nn.Linear(1, 16), nn.Dropout(0.02), nn.Linear(16, 1))
        super().__init__(settings, line=line, critic=nn.Linear(1, 1))
        self.steps, self.seen = 0, []
        self.nan_at, self.kill_at, self.folder = nan_at, kill_at, folder

    def losses(self, tracked, batch):
        self.steps += 1
        self.seen += batch["x"][:, 0].tolist()
        if self.steps == self.kill_at and not Path(self.folder, "killed").exists():
            Path(self.folder, "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        guess = tracked["line"](batch["x"]).float()
        line = (guess - batch["y"]).square().mean() + 0.01 * self.modules["critic"](guess).mean()
        critic = (tracked["critic"](guess.detach()).float() - 1).square().mean()
        return {"line": line * (torch.nan if self.steps == self.nan_at else 1), "critic": critic}

    def scores(self, batch):
        if self.folder:
            file = Path(self.folder, f"rank-{torch.distributed.get_rank()}.npz")
            np.savez(file, seen=self.seen, steps=self.steps, **self.modules.state_dict())
        return {"error": (self.modules["line"](batch["x"]) - batch["y"]).abs()[:, 0]}


def line_plan(users=9, seed=0, validation_slope=3.0, spies=None, **settings):
    """With the default settings and users, an epoch has ten steps."""
    defaults = {"epochs": 5, "patience": 5, "batch_size": 36, "learning_rate": 0.05}
    settings = TrainingSettings.parse(defaults | settings)
    counts = 8 * np.arange(1, users + 1)
    x = np.random.default_rng(0).normal(size=counts.sum())
    learner = partial(Line, settings, **(spies or {}))
    unit = TrainingUnit("line", learner, Points(counts, x), Points(counts, x, validation_slope))
    return TrainingPlan.of("toy", settings, seed, [unit])


def same_weights(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    return True
