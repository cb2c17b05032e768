"""One network's answers for many users at once: a step ahead, or days ahead."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Int16s, Int64s
from nextstop.data.trajectories import Forecast, Slots, Trajectories
from nextstop.models.adversarial.learner import AdversarialLearner
from nextstop.models.adversarial.timelines import Questions, Timelines, interleave, timed_rows
from nextstop.models.adversarial.windows import cut
from nextstop.models.training.plan import Arrays, to_tensors

# A network always gets a batch of exactly this size, padded if need be. Matrix libraries round
# differently at each size, and a user's answer must not depend on who else is asked about.
BATCH_ROWS = {"cpu": 256, "cuda": 8192}
BATCH_USERS = {"cpu": 32, "cuda": 256}


class RolloutOutput(NamedTuple):
    """Each question's answer, then its likeliest cells. Every array has shape (n, 1 + top)."""

    x: Int16s
    y: Int16s
    probability: Float32s
    place: Int64s

    @classmethod
    def blank(cls, n: int, top: int) -> RolloutOutput:
        x, y = np.zeros((2, n, 1 + top), np.int16)
        return cls(x, y, np.zeros(x.shape, np.float32), np.zeros(x.shape, np.int64))

    def put(self, rows: Int64s, answers: RolloutOutput) -> None:
        for name in self._fields:
            getattr(self, name)[rows] = getattr(answers, name)


@dataclass(frozen=True, eq=False)
class Rollout:
    """A trained network, and the history of some of its users, each with at least one record."""

    rivals: AdversarialLearner
    device: torch.device
    history: Trajectories
    days_off: Bools

    def steps(self, later: Trajectories) -> Forecast:
        """Each row of `later` from the true rows before it."""
        together, at = interleave(self.history, later)
        timelines = Timelines.of(together, self.days_off)
        questions = Questions(timelines.rows[at], together.offsets[later.user_of_rows()], at, at)
        return _forecast(later, self._answer(timelines, questions, 0, BATCH_ROWS))

    def days(self, slots: Slots, top: int) -> Forecast:
        """Every slot, from the history before it and, with `feedback`, the answers since."""
        user, offsets = slots.user_of_rows(), self.history.offsets
        start, end = offsets[user], np.searchsorted(self.history.user_times(), slots.user_times())
        # Nothing comes before a slot ahead of the user's first record, so it gets all that follows.
        early = end == start
        end[early] = offsets[user[early] + 1]
        chained = ~early & self.rivals.settings.feedback
        answers, direct = RolloutOutput.blank(slots.n_rows, top), np.flatnonzero(~chained)
        questions = Questions(timed_rows(slots, self.days_off), start, end, end).take(direct)
        timelines = Timelines.of(self.history, self.days_off)
        answers.put(direct, self._answer(timelines, questions, top, BATCH_ROWS))
        if chained.any():
            answers.put(np.flatnonzero(chained), self._roll_out(slots.where(chained), top))
        return _forecast(slots, answers)

    def _roll_out(self, slots: Slots, top: int) -> RolloutOutput:
        """All users' first slots, then all their second slots, each answer joining the window."""
        # Until it is answered, a slot stands in the cell of the record before it.
        before = np.searchsorted(self.history.user_times(), slots.user_times()) - 1
        together, at = interleave(
            self.history, slots.located(self.history.x[before], self.history.y[before])
        )
        timelines = Timelines.of(together, self.days_off)
        rows = timelines.rows
        known = at[np.searchsorted(before, before)]
        questions = Questions(rows[at], together.offsets[slots.user_of_rows()], known, at)
        answers = RolloutOutput.blank(slots.n_rows, top)
        for step in range(slots.counts.max()):
            asked = slots.offsets[:-1][slots.counts > step] + step
            found = self._answer(timelines, questions.take(asked), top, BATCH_USERS)
            answers.put(asked, found)
            for name in ("x", "y", "place"):
                rows[name][at[asked]] = getattr(found, name)[:, 0]
        return answers

    def _answer(
        self, timelines: Timelines, questions: Questions, top: int, sizes: dict[str, int]
    ) -> RolloutOutput:
        n, size, grid = len(questions.asked), sizes[self.device.type], self.history.grid
        answers = RolloutOutput.blank(n, top)
        for first in range(0, n, size):
            rows = np.arange(first, min(first + size, n))
            arrays = cut(timelines, questions.take(rows), self.rivals.settings)
            cells, chance, answer = self._propose(arrays, size)
            ranked = answer[:, None]
            if top:
                ranked = np.hstack([ranked, np.argsort(-chance, axis=1, kind="stable")[:, :top]])
            picked = np.arange(len(rows))[:, None], ranked
            filled = slice(first, first + len(rows)), slice(ranked.shape[1])
            answers.x[filled] = cells[*picked, 0].clip(1, grid.width)
            answers.y[filled] = cells[*picked, 1].clip(1, grid.height)
            answers.probability[filled] = chance[picked]
            if "places" in arrays:
                answers.place[filled] = arrays["places"][picked]
        return answers

    @torch.inference_mode()
    def _propose(self, arrays: Arrays, size: int) -> list[NDArray[Any]]:
        n = len(arrays["window"])
        if n < size:
            arrays = {name: a.take(np.arange(size), 0, mode="clip") for name, a in arrays.items()}
        batch = to_tensors(arrays, self.device)
        return [found[:n].cpu().numpy() for found in self.rivals.propose(batch)]


def _forecast(slots: Slots, answers: RolloutOutput) -> Forecast:
    x, y, probability = (column[:, 1:] for column in answers[:3])
    real = probability > 0
    return Forecast.of(slots, answers.x[:, 0], answers.y[:, 0], (x * real, y * real, probability))
