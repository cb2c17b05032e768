"""The query behind a crowd: sum the users' probabilities by cell and slot."""

from collections import Counter
from typing import Any

import numpy as np

from nextstop.actors.forecasting import AnyForecaster, UserQuery
from nextstop.arrays import Int64s
from nextstop.models.forecaster import City

PERSON = 1_000_000
"""People are counted in whole millionths, whose sum is the same in any order."""
CELLS_PER_ROW = 5
"""A row with this many likeliest cells is taken to weigh as much as a row of predictions."""

Headcount = dict[tuple[int, int], Int64s]
"""For each cell `(x, y)`, the millionths of a person in every slot asked for."""


class CrowdQuery(UserQuery[Headcount]):
    """The task must ask for every slot. Without probabilities, a user is whole in one cell."""

    activity = "Counting users"

    @property
    def rows_per_item(self) -> float:
        return self.task.rows_per_user * max(self.request.top / CELLS_PER_ROW, 1)

    def answer(
        self, model: AnyForecaster, city: City[Any], users: Int64s, tally: Counter[str]
    ) -> Headcount:
        forecast = model.predict(city, users, self.request, tally)
        x, y, chance = forecast.top_x, forecast.top_y, forecast.top_probability
        if not self.request.top:
            x, y = forecast.x[:, None], forecast.y[:, None]
            chance = np.ones(x.shape, np.float32)
        # Rounded down, so that nobody adds up to more than one person.
        shares = np.floor(chance * np.float64(PERSON)).ravel()
        n_slots, stride = forecast.n_rows // len(users), forecast.grid.height + 1

        cell = (x * np.int32(stride) + y).ravel()
        cells = np.flatnonzero(np.bincount(cell, shares))
        start = np.zeros(cell.max() + 1, np.int64)
        start[cells] = np.arange(len(cells)) * n_slots
        position = start[cell].reshape(len(users), n_slots, -1) + np.arange(n_slots)[:, None]
        sums = np.bincount(position.ravel(), shares, len(cells) * n_slots).astype(np.int64)
        places = (divmod(number, stride) for number in cells.tolist())
        return dict(zip(places, sums.reshape(-1, n_slots), strict=False))
