"""The query behind a crowd: sum the users' probabilities by cell and slot."""

from collections import Counter

import numpy as np
import pyarrow as pa

from nextstop.actors.forecasting import AnyForecaster, UserQuery
from nextstop.arrays import Int64s
from nextstop.data.trajectories import cell_key
from nextstop.models.countries import Countries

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
        self, model: AnyForecaster, countries: Countries, users: Int64s, tally: Counter[str]
    ) -> Headcount:
        forecast = countries.predict(model, users, self.request, tally)
        x, y, chance = forecast.top_x, forecast.top_y, forecast.top_probability
        if not self.request.top:
            x, y = forecast.x[:, None], forecast.y[:, None]
            chance = np.ones(x.shape, np.float32)
        # Rounded down, so that nobody adds up to more than one person.
        shares = np.floor(chance * np.float64(PERSON)).ravel()
        n_slots = forecast.n_rows // len(users)

        coded = pa.array(cell_key(x, y).ravel()).dictionary_encode()
        cells, cell = coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)
        position = cell.reshape(len(users), n_slots, -1) * n_slots + np.arange(n_slots)[:, None]
        sums = np.bincount(position.ravel(), shares, len(cells) * n_slots).astype(np.int64)
        rows = zip(cells, sums.reshape(-1, n_slots), strict=True)
        return {divmod(key, 1 << 16): people for key, people in rows if people.any()}
