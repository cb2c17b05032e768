import numpy as np
import pytest
import torch
from cities import trajectories_of
from torch import nn

from nextstop.data.questions import hold_out, training_task
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.adversarial.networks import Coordinates, EncoderLayer


def learner_and_batch(city, **settings):
    unit = registry.create("adversarial", settings).training_units([training_task(city[0])])[0]
    arrays = unit.training.batch(np.arange(100, 164), np.random.default_rng(0))
    torch.manual_seed(0)
    return unit.learner(), {name: torch.from_numpy(array) for name, array in arrays.items()}


def test_the_encoder_layer_is_torchs_own():
    ours, theirs = EncoderLayer(16, 4), nn.TransformerEncoderLayer(16, 4, 32, 0, batch_first=True)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = mine.data
    tokens = torch.randn(3, 5, 16)
    torch.testing.assert_close(ours(tokens), theirs(tokens))


def test_the_point_heads_losses_are_the_papers_equations(city):
    settings = {"preset": "paper", "coordinates": "offset", "unit_cells": 2, "distance_weight": 3}
    learner, batch = learner_and_batch(city, groups=False, **settings)
    critic, last = learner.modules["discriminator"], batch["window"][:, -1]
    window, truth = (batch["window"] - last[:, None]) / 2, (batch["truth"] - last) / 2
    guess = learner.generator(batch)[:, 0]

    def plausible(point):
        first = torch.cat([critic.window.weight, critic.point.weight], 1)
        hidden = torch.cat([window.flatten(1), point], 1) @ first.T + critic.window.bias
        return critic.verdict(critic.hidden(hidden.relu()).relu()).sigmoid()[:, 0]

    losses = learner.losses(learner.modules, batch)
    caught = -plausible(truth).log() - (1 - plausible(guess)).log()
    fooling = -plausible(guess).log() + 3 * (truth - guess).square().sum(1)
    torch.testing.assert_close(losses["discriminator"], caught.mean())
    torch.testing.assert_close(losses["generator"], fooling.mean())


def test_the_discriminator_moves_the_choice_heads_probabilities(city):
    learner, batch = learner_and_batch(city)
    fooling = learner.losses(learner.modules, batch)["fooling"]
    assert torch.autograd.grad(fooling, learner.generator.head.score.weight)[0].abs().sum() > 0
    assert "discriminator" not in learner_and_batch(city, adversarial_weight=0)[0].modules


@pytest.mark.parametrize("kind", ["absolute", "offset", "log-offset"])
def test_coordinates_lead_back_to_their_cells(kind):
    settings = registry.create("adversarial", {"coordinates": kind, "unit_cells": 7}).settings
    coordinates, cells = Coordinates(settings, (90.5, 110.2)), torch.randint(1, 3000, (8, 9, 2))
    batch = {"window": cells.float()}
    assert torch.equal(coordinates.decode(coordinates.encode(cells, batch), batch), cells)


@pytest.mark.slow
def test_of_two_destinations_the_plain_model_predicts_the_middle_and_the_adversarial_one_either():
    """Every morning, people leave cell 100, 120 for 90, 100 or 110, 100 by the toss of a coin."""
    coins = np.random.default_rng(0).choice([90, 110], (40, 40))
    rows = [
        row
        for (uid, day), x in np.ndenumerate(coins)
        for row in ((uid, day, 16, 100, 120), (uid, day, 20, x, 100))
    ]
    task, truth = hold_out(trajectories_of(rows), 5, "next-step")
    small = {"window": 6, "width": 16, "layers": 1, "heads": 2, "discriminator_width": 32}
    small |= {"epochs": 15, "batch_size": 64, "learning_rate": 3e-3, "validation_days": 0}
    paper = {"preset": "paper", "coordinates": "absolute", "unit_cells": 10, "distance_weight": 0.1}

    def cells_from(adversarial_weight, targets):
        model = registry.create(
            "adversarial", paper | small | {"adversarial_weight": adversarial_weight}
        )
        model.fit([task])
        predicted = model.predict_steps(model.prepare(task), task.users, truth)
        x, y = predicted.x[truth.slot == 20], predicted.y[truth.slot == 20]
        return np.min([np.hypot(x - target, y - 100) for target in targets], axis=0)

    assert np.mean(cells_from(0, targets=[100]) <= 3) > 0.9
    assert np.mean(cells_from(1, targets=[90, 110]) <= 2) > 0.9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"heads": 5}, "does not divide"),
        ({"preset": "paper", "adversarial_weight": 0, "distance_weight": 0}, "above 0"),
    ],
)
def test_settings_that_cannot_train_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        registry.create("adversarial", settings)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_bfloat16_changes_the_losses_by_little(city, preset):
    learner, batch = learner_and_batch(city, preset=preset, groups=False)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = learner.losses(learner.modules, batch)
    torch.testing.assert_close(mixed, learner.losses(learner.modules, batch), rtol=0.01, atol=0.01)
