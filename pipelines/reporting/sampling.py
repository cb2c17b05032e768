"""Which users a report shows one by one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s
from nextstop.data.io.tables.columns import listed, shown
from nextstop.data.seeding import sample_users
from nextstop.data.trips.places import find_ids
from nextstop.errors import InputError

DEFAULT_SIZE = 12
MAX_USERS = 100


@dataclass(frozen=True)
class Sample:
    named: Sequence[int | str]
    size: int | None
    """How many more to draw. By default none, if any are named."""
    seed: int

    def __post_init__(self) -> None:
        if (self.size or 0) < 0 or len(self.named) + (self.size or 0) > MAX_USERS:
            raise InputError(f"--sample and --user together may show 0 to {MAX_USERS} users.")

    def users(self, ids: pa.Array, scored: pa.Array | None = None) -> Int64s:
        """Positions in `ids`: the named, then a draw from the others, or from the `scored`."""
        names = list(dict.fromkeys(map(str, self.named)))
        named = find_ids(pa.array(names, pa.string()), ids).astype(np.int64)
        if (named < 0).any():
            raise InputError(
                f"the predictions have no user {shown(names[named.argmin()])}. "
                f"Their first users are {listed(ids[:3].to_pylist())}."
            )
        size = DEFAULT_SIZE * (not names) if self.size is None else self.size
        pool = np.arange(len(ids)) if scored is None else find_ids(scored, ids)
        drawn = sample_users(ids, np.setdiff1d(pool, named).astype(np.int64), size, self.seed)
        return np.concatenate([named, drawn])
