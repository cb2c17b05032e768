"""The `adversarial` forecaster: its training data, saved files and predictions."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from pydantic import BaseModel

from nextstop.arrays import Int64s
from nextstop.data.partitions.tasks import TrainingData
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Trajectories
from nextstop.errors import InputError
from nextstop.metrics.regularity import N_GROUPS, group_of, regularity
from nextstop.models.adversarial.groups import band_name, merge_small_groups
from nextstop.models.adversarial.learner import AdversarialLearner
from nextstop.models.adversarial.rollout import Rollout
from nextstop.models.adversarial.settings import AdversarialSettings
from nextstop.models.adversarial.timelines import Timelines
from nextstop.models.adversarial.windows import WindowExamples
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request
from nextstop.models.training import Arrays, Network, TrainingUnit, Weights
from nextstop.models.training.plan import Stream

log = logging.getLogger("nextstop")

LAYOUT_FILE = "layout.json"
MIN_STEPS = 40
EXPLAINED_CELLS = 3
ROLLOUT_SECONDS = 0.015
"""A cap on the estimated cost of a user, so that a shard has enough users to fill its batches."""


class NetworkLayout(BaseModel):
    """The grid that the networks were trained on, and the regularity groups that each serves."""

    cell_meters: float
    slots_per_day: int
    bands: list[list[int]]


class Adversarial(
    Network[AdversarialSettings, Sequence[Task]], Forecaster[AdversarialSettings, None]
):
    name = "adversarial"
    settings_type = AdversarialSettings

    _layout: NetworkLayout | None = None
    _states: Weights = {}

    @property
    def has_probabilities(self) -> bool:  # type: ignore[override]
        return self.settings.head == "choice"

    def training_units(self, data: Sequence[Task]) -> list[TrainingUnit]:
        settings, (training, validation, group) = self.settings, self._examples(data)
        if not training.counts.any():
            raise InputError(
                "adversarial learns from users with two records or more, and there are none."
            )

        bands = self._bands(np.bincount(group - 1, training.counts, N_GROUPS).astype(int).tolist())
        grid, rows = data[0].history.grid, training.timelines.rows
        self._layout = NetworkLayout(
            cell_meters=grid.cell_meters, slots_per_day=grid.slots_per_day, bands=bands
        )
        for task in data:
            self._check_grid(task)
        centre = float(rows["x"].mean()), float(rows["y"].mean())
        learner = partial(AdversarialLearner, settings, grid.slots_per_day, centre)
        units = []
        for band in bands:
            users, stream = np.isin(group, band), None
            if isinstance(data, TrainingData) and data.is_sample:
                digest = "".join(city.digest for city in data.cities)
                stream = Stream(partial(self._draw, data, band), digest)
            examples = training.only(users), validation.only(users)
            units.append(TrainingUnit(band_name(band), learner, *examples, MIN_STEPS, stream))
        return units

    def _examples(self, data: Sequence[Task]) -> tuple[WindowExamples, WindowExamples, Int64s]:
        """Those for training and those for validation, and each user's group."""
        timelines = Timelines.concatenate(
            [Timelines.of(task.history, task.days_off) for task in data]
        )
        records = np.diff(timelines.offsets)
        learned = np.concatenate([self._records_to_learn(task.history) for task in data])
        # A user's first record has nothing before it to be predicted from.
        first = np.minimum(records, 1)
        later = np.maximum(learned, first)
        return (
            WindowExamples(timelines, self.settings, first, later - first),
            WindowExamples(timelines, self.settings, later, records - later),
            np.concatenate([self._groups(task.history) for task in data]),
        )

    def _draw(
        self, data: TrainingData, band: list[int], random: np.random.Generator
    ) -> WindowExamples:
        training, _, group = self._examples(data.draw(random) or data)
        return training.only(np.isin(group, band))

    def load_weights(self, weights: Weights) -> None:
        self._states = weights

    def weights(self) -> dict[str, bytes]:
        if self._layout is None:
            return {}
        files = {
            f"{name}.safetensors": safetensors.torch.save(state)
            for name, state in self._states.items()
        }
        return {LAYOUT_FILE: self._layout.model_dump_json().encode(), **files}

    def restore(self, weights: Mapping[str, bytes]) -> None:
        if weights:
            self._layout = NetworkLayout.model_validate_json(weights[LAYOUT_FILE])
            names = map(band_name, self._layout.bands)
            self.load_weights(
                {name: safetensors.torch.load(weights[f"{name}.safetensors"]) for name in names}
            )

    def predict_steps(self, city: City[None], users: Int64s, later: Trajectories) -> Trajectories:
        return self._by_network(
            city.task, users, lambda network, own: network.steps(later.take(own))
        )

    def seconds_per_user(self, task: Task) -> float:
        settings = self.settings
        seconds = task.rows_per_user * (
            1e-5 + 6e-10 * settings.window * settings.layers * settings.width**2
        )
        return min(seconds, ROLLOUT_SECONDS) if settings.feedback else seconds

    def _merge(self, summaries: Sequence[None], task: Task) -> None:
        self._check_grid(task)

    def _check_grid(self, task: Task) -> None:
        layout, grid = self._fitted(), task.history.grid
        if (grid.cell_meters, grid.slots_per_day) != (layout.cell_meters, layout.slots_per_day):
            raise InputError(
                f"this model learns cells of {layout.cell_meters:g} m and {layout.slots_per_day} "
                f"slots a day, and the data has {grid.cell_meters:g} m and {grid.slots_per_day}. "
                "Prepare all data with the same --cell-meters and --slot-minutes."
            )

    def _predict(
        self, city: City[None], users: Int64s, request: Request, tally: Counter[str]
    ) -> Forecast:
        slots = city.task.slots(users)
        return self._by_network(
            city.task, users, lambda network, own: network.days(slots.take(own), request.top)
        )

    def _explain(self, city: City[None], user: int, request: Request) -> Explanation:
        users, settings = np.array([user]), self.settings
        history = city.task.history.take(users)
        group = int(group_of(history)[0])
        top = EXPLAINED_CELLS * self.has_probabilities
        forecast = self._predict(city, users, Request(top=top), Counter())
        answers: Arrays = {"d": forecast.day, "t": forecast.slot, "x": forecast.x, "y": forecast.y}
        answers["earlier visits"] = history.cell_visits().at(forecast.x, forecast.y)
        for rank, name in enumerate(("", "second ", "third ")[:top]):
            if rank:
                answers[f"{name}x"] = forecast.top_x[:, rank]
                answers[f"{name}y"] = forecast.top_y[:, rank]
            answers[f"{name}probability"] = forecast.top_probability[:, rank]
        seen = np.flatnonzero(history.day < city.task.days.start)[-settings.window :]
        window = {"d": history.day, "t": history.slot, "x": history.x, "y": history.y}
        return Explanation(
            {
                "method": "a Transformer over the latest records, which "
                + ("picks one of the user's own cells" if top else "regresses x and y")
                + (", and reads its own earlier answers" if settings.feedback else ""),
                "records": history.n_rows,
                "share of the top five cells": float(regularity(history)[0]),
                "regularity group": group,
                "network": band_name(next(band for band in self._fitted().bands if group in band)),
            },
            {"The window at the start": pa.table(window).take(seen), "Answers": pa.table(answers)},
        )

    def _by_network(
        self, task: Task, users: Int64s, answer: Callable[[Rollout, Int64s], Forecast]
    ) -> Forecast:
        """Predict each user with their group's network. `answer` gets positions in `users`."""
        layout, history = self._fitted(), task.history.take(users)
        group, parts, order = self._groups(history), [], []
        for band in layout.bands:
            if len(own := np.flatnonzero(np.isin(group, band))) or not len(users):
                learner = self.trained_learner(band)
                network = Rollout(learner, self.device, history.take(own), task.days_off)
                parts.append(answer(network, own))
                order.append(own)
        return Forecast.concatenate(parts).take(np.argsort(np.concatenate(order)))

    def trained_learner(self, band: list[int]) -> AdversarialLearner:
        """Load the trained networks of the groups in `band` onto this model's device."""
        with torch.random.fork_rng([]):
            learner = AdversarialLearner(self.settings, self._fitted().slots_per_day)
        learner.modules.load_state_dict(self._states[band_name(band)])
        learner.modules.to(self.device).eval()
        return learner

    def _fitted(self) -> NetworkLayout:
        if self._layout is None:
            raise InputError("adversarial has not been trained. Call fit, or use `nextstop train`.")
        return self._layout

    def _groups(self, history: Trajectories) -> Int64s:
        return group_of(history) if self.settings.groups else np.ones(history.n_users, np.int64)

    def _bands(self, examples: list[int]) -> list[list[int]]:
        if not self.settings.groups:
            return [list(range(1, N_GROUPS + 1))]
        bands = merge_small_groups(examples, self.settings.smallest_group)
        for band in bands:
            if len(band) > 1:
                sizes = ", ".join(f"group {group} has {examples[group - 1]:,}" for group in band)
                needed = f"{self.settings.smallest_group:,}"
                log.warning("A network needs %s examples, so these share one: %s.", needed, sizes)
        return bands

    def _records_to_learn(self, history: Trajectories) -> Int64s:
        """Count each user's records before the validation days. Shape (n_users,)."""
        first, stop = int(history.day.min()), int(history.day.max()) + 1
        held = min(self.settings.validation_days, (stop - first) // 5)
        return history.times().where(history.day < stop - held).counts
