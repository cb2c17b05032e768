"""The query behind a crowd: sum the users' probabilities by cell and slot."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nextstop.actors.forecasting import AnyForecaster, Part, UserQuery
from nextstop.arrays import Int64s
from nextstop.data.trajectories import cell_key

PERSON = 1_000_000
"""People are counted in whole millionths, whose sum is the same in any order."""
CELLS_PER_ROW = 5
"""A row with this many likeliest cells is taken to weigh as much as a row of predictions."""


@dataclass(frozen=True, eq=False)
class CrowdQuery(UserQuery[pa.Table]):
    """The task must ask for every slot. Without probabilities, a user is whole in one cell.

    Each row of a result has a `cell`, as its `cell_key`, and one of two values: `people`, the
    millionths of a person there in each slot, or `visitors`, the users ever seen there.
    """

    people: Int64s
    """The users to count, ascending."""

    activity = "Counting users"

    @property
    def items(self) -> Int64s:
        return self.people

    @property
    def rows_per_item(self) -> float:
        return self.task.rows_per_user * max(self.request.top / CELLS_PER_ROW, 1)

    @property
    def options(self) -> object:
        return self.request, hashlib.sha256(self.people).hexdigest()

    def _join(self, results: Sequence[pa.Table]) -> pa.Table:
        return pa.concat_tables(results)

    def _answer(
        self, model: AnyForecaster, part: Part, users: Int64s, tally: Counter[str]
    ) -> pa.Table:
        forecast = part.countries.predict(model, users, self.request, tally)
        x, y, chance = forecast.top_x, forecast.top_y, forecast.top_probability
        if not self.request.top:
            x, y = forecast.x[:, None], forecast.y[:, None]
            chance = np.ones(x.shape, np.float32)
        # Rounded down, so that nobody adds up to more than one person.
        shares = np.floor(chance * np.float64(PERSON)).ravel()
        n_slots = forecast.n_rows // len(users)

        coded = pa.array(cell_key(x, y).ravel()).dictionary_encode()
        cells, cell = coded.dictionary, coded.indices.to_numpy().astype(np.int64)
        position = cell.reshape(len(users), n_slots, -1) * n_slots + np.arange(n_slots)[:, None]
        sums = np.bincount(position.ravel(), shares, len(cells) * n_slots).astype(np.int64)
        people = pa.ListArray.from_arrays(np.arange(len(cells) + 1, dtype=np.int32) * n_slots, sums)

        history = part.task.history.take(users)
        visits = pa.array(
            history.user_of_rows() * np.int64(1 << 32) | cell_key(history.x, history.y)
        )
        seen, visitors = visits.unique().cast(pa.int32(), safe=False).value_counts().flatten()
        tables = (
            pa.table({"cell": cells, "people": people}),
            pa.table({"cell": seen, "visitors": visitors}),
        )
        return pa.concat_tables(tables, promote_options="default")
