"""Predict with one network for many users at once, either one step or whole days ahead."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Int16s, Int64s
from nextstop.data.trajectories import Forecast, Slots, Trajectories
from nextstop.models.adversarial.learner import AdversarialLearner
from nextstop.models.adversarial.timelines import Queries, Timelines, interleave, timed_rows
from nextstop.models.adversarial.windows import make_inputs
from nextstop.models.training.plan import Arrays, to_tensors

# A network always gets a batch of exactly this size, padded if need be. Matrix libraries round
# differently at each size, and a user's answer must not depend on who else is asked about.
BATCH_ROWS = {"cpu": 256, "cuda": 8192}
BATCH_USERS = {"cpu": 32, "cuda": 256}


class RolloutOutput(NamedTuple):
    """Each query's predicted cell, then its likeliest cells. Arrays have shape (n, 1 + top)."""

    x: Int16s
    y: Int16s
    probability: Float32s
    place: Int64s

    @classmethod
    def zeros(cls, n: int, top: int) -> RolloutOutput:
        x, y = np.zeros((2, n, 1 + top), np.int16)
        return cls(x, y, np.zeros(x.shape, np.float32), np.zeros(x.shape, np.int64))

    def put(self, rows: Int64s, answers: RolloutOutput) -> None:
        for name in self._fields:
            getattr(self, name)[rows] = getattr(answers, name)


@dataclass(frozen=True, eq=False)
class Rollout:
    """A trained network, and the history of some of its users, each with at least one record."""

    learner: AdversarialLearner
    device: torch.device
    history: Trajectories
    days_off: Bools

    def steps(self, later: Trajectories) -> Forecast:
        """Predict each row of `later` from the true rows before it."""
        together, at = interleave(self.history, later)
        timelines = Timelines.of(together, self.days_off)
        queries = Queries(timelines.rows[at], together.offsets[later.user_of_rows()], at, at)
        return _forecast(later, self._answer(timelines, queries, 0, BATCH_ROWS))

    def days(self, slots: Slots, top: int) -> Forecast:
        """Predict each slot from earlier records and, with `feedback`, from earlier predictions."""
        user, offsets = slots.user_of_rows(), self.history.offsets
        start, end = offsets[user], np.searchsorted(self.history.user_times(), slots.user_times())
        # Nothing comes before a slot ahead of the user's first record, so it gets all that follows.
        early = end == start
        end[early] = offsets[user[early] + 1]
        chained = ~early & self.learner.settings.feedback
        answers, direct = RolloutOutput.zeros(slots.n_rows, top), np.flatnonzero(~chained)
        queries = Queries(timed_rows(slots, self.days_off), start, end, end).take(direct)
        timelines = Timelines.of(self.history, self.days_off)
        answers.put(direct, self._answer(timelines, queries, top, BATCH_ROWS))
        if chained.any():
            answers.put(np.flatnonzero(chained), self._roll_out(slots.where(chained), top))
        return _forecast(slots, answers)

    def _roll_out(self, slots: Slots, top: int) -> RolloutOutput:
        """Predict all users' first slots, then their second, feeding each prediction back."""
        # Until it is answered, a slot stands in the cell of the record before it.
        before = np.searchsorted(self.history.user_times(), slots.user_times()) - 1
        together, at = interleave(
            self.history, slots.located(self.history.x[before], self.history.y[before])
        )
        timelines = Timelines.of(together, self.days_off)
        rows = timelines.rows
        known = at[np.searchsorted(before, before)]
        queries = Queries(rows[at], together.offsets[slots.user_of_rows()], known, at)
        answers = RolloutOutput.zeros(slots.n_rows, top)
        for step in range(slots.counts.max()):
            active = slots.offsets[:-1][slots.counts > step] + step
            found = self._answer(timelines, queries.take(active), top, BATCH_USERS)
            answers.put(active, found)
            for name in ("x", "y", "place"):
                rows[name][at[active]] = getattr(found, name)[:, 0]
        return answers

    def _answer(
        self, timelines: Timelines, queries: Queries, top: int, sizes: dict[str, int]
    ) -> RolloutOutput:
        n, size, grid = len(queries.target), sizes[self.device.type], self.history.grid
        answers = RolloutOutput.zeros(n, top)
        for first in range(0, n, size):
            rows = np.arange(first, min(first + size, n))
            arrays = make_inputs(timelines, queries.take(rows), self.learner.settings)
            cells, probability, answer = self._propose(arrays, size)
            ranked = answer[:, None]
            if top:
                likeliest = np.argsort(-probability, axis=1, kind="stable")[:, :top]
                ranked = np.hstack([ranked, likeliest])
            picked = np.arange(len(rows))[:, None], ranked
            filled = slice(first, first + len(rows)), slice(ranked.shape[1])
            answers.x[filled] = cells[*picked, 0].clip(1, grid.width)
            answers.y[filled] = cells[*picked, 1].clip(1, grid.height)
            answers.probability[filled] = probability[picked]
            if "places" in arrays:
                answers.place[filled] = arrays["places"][picked]
        return answers

    @torch.inference_mode()
    def _propose(self, arrays: Arrays, size: int) -> list[NDArray[Any]]:
        n = len(arrays["window"])
        if n < size:
            arrays = {name: a.take(np.arange(size), 0, mode="clip") for name, a in arrays.items()}
        batch = to_tensors(arrays, self.device)
        return [found[:n].cpu().numpy() for found in self.learner.propose(batch)]


def _forecast(slots: Slots, answers: RolloutOutput) -> Forecast:
    x, y, probability = (column[:, 1:] for column in answers[:3])
    real = probability > 0
    return Forecast.of(slots, answers.x[:, 0], answers.y[:, 0], (x * real, y * real, probability))
