"""`explain`: why one user got their prediction, recomputed from the manifest."""

from dataclasses import replace

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.storage import Location, PathLike
from nextstop.data.tables import Given
from nextstop.errors import InputError
from nextstop.models.base import Explanation
from nextstop.pipelines.manifest import Manifest


def explain(predictions: PathLike, user: int | str, *, data: Given | None = None) -> Explanation:
    """The model's reasons for `user`. `data` is the input of `predict`, if that has moved."""
    output = Location.of(predictions)
    manifest = Manifest.beside(output)
    model, task = manifest.reopen(output, data)
    ids = task.history.ids.take(task.users).cast(pa.string())
    position = pc.index(ids, str(user)).as_py()
    if position < 0:
        examples = ", ".join(ids[:3].to_pylist())
        raise InputError(f"{output} has no user {user}. Its first users are {examples}.")
    reasons = model.explain(model.prepare(task), int(task.users[position]), manifest.request)
    return replace(reasons, facts={"user": str(user), "model": model.name, **reasons.facts})
