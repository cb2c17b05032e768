"""`adversarial` beside plain PyTorch with the same network, on one thread and synthetic users."""

import argparse
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.timing import print_rates, seconds
from nextstop.data.questions import forecast_task
from nextstop.data.synthetic.city import synthesize
from nextstop.models import registry
from nextstop.models.adversarial.timelines import Timelines, timed_rows
from nextstop.models.forecaster import Request
from nextstop.models.training.loop import CPU
from nextstop.models.training.ranks import Ranks
from nextstop.models.training.trainer import Trainer
from tests.support import adversarial_plain as plain

# Each with the steps to time, and the days to forecast.
MODELS = {
    "default": ({}, 20, 15),
    "default with feedback": ({"feedback": True}, 0, 5),
    "paper, one group": ({"preset": "paper", "groups": False}, 3, 1),
}


def training(title, task, settings, steps):
    batch_size = registry.create("adversarial", settings).settings.batch_size
    samples = steps * batch_size
    plan = registry.create("adversarial", settings | {"epoch_examples": samples}).plan([task])
    trainer, examples = Trainer(plan, 0, Ranks(CPU)), plan.units[0].training
    ours = seconds(lambda: trainer.train(1, lambda step: None))

    random = np.random.default_rng(0)
    batches = random.integers(examples.counts.sum(), size=(steps, batch_size))
    cutting = seconds(lambda: [examples.batch(numbers, random) for numbers in batches])

    learner = plan.units[0].learner()
    optimisers = [torch.optim.AdamW(module.parameters()) for module in learner.modules.values()]
    dataset = plain.NextRecords(plain.users_of(examples.timelines), plan.settings)
    loader = iter(DataLoader(dataset, batch_size, shuffle=True))
    theirs = seconds(
        lambda: [plain.train_step(learner, optimisers, b) for b in islice(loader, steps)]
    )
    rates = {"nextstop": samples / ours, "plain PyTorch, per-sample Dataset": samples / theirs}
    print_rates(f"Training, {title}", "samples", rates)
    print(f"  the input pipeline takes {cutting / ours:.1%} of a step")


def rollout(title, task, settings):
    model = registry.create(
        "adversarial", settings | {"epochs": 1, "epoch_examples": 256, "validation_days": 0}
    )
    model.fit([task])
    city, slots = model.prepare(task), task.rows_per_user
    ours = seconds(lambda: model.predict(city, task.users, Request()), repeats=2, warm_up=False)

    learner, few = model.trained_learner([1, 2, 3, 4]), task.users[:2]
    users = plain.users_of(Timelines.of(task.history.take(few), task.days_off))
    asked = timed_rows(task.slots(few[:1]), task.days_off)
    theirs = seconds(lambda: [plain.roll_out(learner, user, asked) for user in users], repeats=2)
    rates = {
        "nextstop": len(task.users) * slots / ours,
        "plain PyTorch, per-user loop": len(few) * slots / theirs,
    }
    print_rates(f"Rollout over {len(task.days)} days, {title}", "slots", rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=128)
    records, _ = synthesize(parser.parse_args().users, masked_users=0, days=60)
    torch.set_num_threads(1)
    for title, (settings, steps, days) in MODELS.items():
        task = forecast_task(records, days)
        if steps:
            training(title, task, settings, steps)
        rollout(title, task, settings)


if __name__ == "__main__":
    main()
