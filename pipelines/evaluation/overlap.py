"""Notice that a fitted model is being scored on examples that it was trained on.

A model keeps the lowest hashes of its examples, which are a uniform sample of them. An example is
a user and a day, or a user and the start of a trip. No place goes into a hash.
"""

import base64
import logging
from itertools import starmap

import numpy as np

from nextstop.arrays import Float64s
from nextstop.data.partitions.blocks import PARTITION_ROWS
from nextstop.data.seeding import mix, uniform, user_seeds
from nextstop.data.trajectories import Slots
from nextstop.metrics.scores import day_offsets

log = logging.getLogger("nextstop")

SKETCH_SIZE = 1024


def day_keys(records: Slots) -> Float64s:
    """A hash of each user-day. Undated cities share ids and days, so there its slots count too."""
    keys = []
    for part in starmap(records.between, records.partitions(PARTITION_ROWS)):
        starts = day_offsets(part)[:-1]
        user = np.searchsorted(part.offsets, starts, "right") - 1
        day = part.day[starts].astype(np.uint64)
        if first_date := part.grid.first_date:
            day += first_date.toordinal()
        elif len(starts):
            slots = mix(np.arange(1, part.grid.slots_per_day + 1, dtype=np.uint64))
            day += np.add.reduceat(slots[part.slot], starts)
        keys.append(uniform(mix(mix(user_seeds(part.ids, 0)[user].astype(np.uint64)) + day)))
    return np.concatenate(keys)


def sketch_of(keys: Float64s) -> str:
    """The lowest of these hashes, as text."""
    return base64.b64encode(np.sort(keys)[:SKETCH_SIZE].astype("<f8")).decode()


def overlap_warning(label: str, sketch: str | None, scored: Float64s) -> str:
    """A sentence, which is also logged, if the model saw the scored examples or may have."""
    if sketch is None:
        text = (
            f"{label} does not record its training data. If it saw this data, it scores too well."
        )
    elif np.isin(np.frombuffer(base64.b64decode(sketch), "<f8"), scored).any():
        text = f"{label} was trained on the data that it is asked about, so it scores too well."
    else:
        return ""
    log.warning(text)
    return f" {text}"
