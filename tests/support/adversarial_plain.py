"""`adversarial` in plain PyTorch: a sample at a time from a Dataset, and a loop over users.

It is the peer of the speed benchmark, and what the tests compare the compiled input with.
"""

import numpy as np
import torch
from torch.utils.data import Dataset

from nextstop.models.adversarial.candidates import MAX_RECORDS

SLOTS = 48


def users_of(timelines):
    """Each user's records, as a dictionary of columns."""
    return [
        {name: rows[name].astype(np.int64) for name in rows.dtype.names}
        for rows in np.split(timelines.rows, timelines.offsets[1:-1])
    ]


def sample(user, known, end, day, slot, kind, settings):
    """The input for one question, from the window before `end` and the records before `known`."""
    window = np.arange(end - settings.window, end).clip(0)
    slots_ago = (day - user["day"][window]) * SLOTS + slot - user["slot"][window]
    arrays = {
        "window": np.stack([user["x"][window], user["y"][window]], 1).astype(np.float32),
        "hours": (slots_ago * 24 / SLOTS).astype(np.float32),
        "slot": slot,
        "kind": kind if settings.record_times else kind % 7,
    }
    if settings.head == "choice":
        arrays |= candidates(user, known, end, day, slot, kind, settings.candidates)
    return {name: torch.as_tensor(array) for name, array in arrays.items()}


def candidates(user, known, end, day, slot, kind, size):
    first = max(known - MAX_RECORDS, 0)
    past = {name: column[first:known] for name, column in user.items()}
    last = {name: column[end - 1] for name, column in user.items()}
    before = np.array([user[axis][max(end - 2, first)] for axis in "xy"])
    counts = tallies(past, last, day, slot, kind)
    places, newest = np.unique(past["place"][::-1], return_index=True)
    places, ago = places[np.argsort(newest)], np.sort(newest) + 1
    shares = counts[places] / (counts.sum(0) + 0.5)
    is_last = places == last["place"]
    priority = shares.sum(1) + is_last + 0.5 / np.arange(1, len(places) + 1) ** 2
    chosen = np.sort(np.argsort(-priority, kind="stable")[:size])
    cells = np.stack([past["x"][-ago[chosen]], past["y"][-ago[chosen]]], 1)
    here = np.array([last["x"], last["y"]])
    near = [(1 + np.hypot(*(cells - to).T)) ** -0.5 for to in (here, before, 2 * here - before)]
    features = np.zeros((size, 13), np.float32)
    features[: len(chosen)] = np.column_stack(
        [np.sqrt(shares[chosen]), is_last[chosen], ago[chosen] ** -0.5, *near]
    )
    empty = np.arange(size) >= len(chosen)
    entry = np.arange(size) * ~empty
    return {
        "candidates": cells[entry].astype(np.float32),
        "places": places[chosen][entry],
        "features": features,
        "empty": empty,
    }


def tallies(past, last, day, slot, kind):
    age = past["day"][-1] - past["day"]
    weight = np.exp(-age.clip(max=127) / 30)
    alike = weight * np.where(past["kind"] // 7 == kind // 7, 1, 0.2)
    apart = np.abs(past["slot"] - slot)
    hours = np.minimum(apart, SLOTS - apart) * 24 / SLOTS
    around = alike * np.exp(-hours / 2)
    away = np.maximum(abs(past["x"] - last["x"]), abs(past["y"] - last["y"]))
    away = np.concatenate([[1000], away[:-1]])
    gap = abs((day - last["day"]) * SLOTS + slot - last["slot"])
    gaps = np.diff(past["day"] * SLOTS + past["slot"], prepend=-1)
    weights = (
        weight,
        np.exp(-age.clip(max=30) / 2),
        alike * np.exp(-hours / 0.6),
        around,
        around * (past["kind"] == kind),
        weight * (away == 0),
        around * (away == 0),
        around * (away <= 2) * np.minimum(gap, gaps) / np.maximum(gap, gaps),
    )
    return np.stack([np.bincount(past["place"], each) for each in weights], 1)


class NextRecords(Dataset):
    def __init__(self, users, settings):
        self.users, self.settings = users, settings
        self.index = [(u, row) for u, user in enumerate(users) for row in range(1, len(user["x"]))]

    def __len__(self):
        return len(self.index)

    def __getitem__(self, number):
        user, row = self.users[self.index[number][0]], self.index[number][1]
        when = (user[name][row] for name in ("day", "slot", "kind"))
        truth = torch.tensor([user["x"][row], user["y"][row]], dtype=torch.float32)
        return sample(user, row, row, *when, self.settings) | {"truth": truth}


def train_step(learner, optimisers, batch):
    losses = learner.losses(learner.modules, batch)
    for name, module in learner.modules.items():
        losses[name].backward(inputs=list(module.parameters()))
    for module, optimiser in zip(learner.modules.values(), optimisers, strict=True):
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()


@torch.no_grad()
def roll_out(learner, user, asked):
    """One user's cells for the rows `asked`, one slot at a time. Shape (n_asked, 2)."""
    settings, known = learner.settings, len(user["x"])
    user = {name: np.append(column, asked[name]) for name, column in user.items()}
    for row in range(known, known + len(asked)):
        when = (user[name][row] for name in ("day", "slot", "kind"))
        inputs = sample(user, known, row if settings.feedback else known, *when, settings)
        cells, _, answer = learner.propose({name: value[None] for name, value in inputs.items()})
        user["x"][row], user["y"][row] = cells[0, answer[0]].clamp(1, 200).tolist()
        if settings.head == "choice":
            user["place"][row] = inputs["places"][answer[0]]
    return np.stack([user["x"][known:], user["y"][known:]], 1)
