"""`explain`: why one user got their prediction, recomputed from the manifest."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import listed
from nextstop.errors import InputError
from nextstop.models.base import Explanation
from nextstop.pipelines.artifacts.manifest import Manifest
from nextstop.pipelines.reporting.explanations import explainer, reopen
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution


def explain(
    predictions: PathLike, user: int | str, *, data: TableInput | None = None
) -> Explanation:
    """Say why one user got their prediction.

    Parameters
    ----------
    predictions
        A file that `predict` wrote, with its manifest beside it.
    user
        The user's id.
    data
        The input of `predict`, if it has moved or was a table in memory.

    Returns
    -------
    Explanation
        With `facts`, a dict, and `tables`, a dict of Arrow tables.

    Raises
    ------
    InputError
        If the predictions or their input have changed, or the user or the model is unknown.
    """
    output = Location.of(predictions)
    manifest = Manifest.beside(output)
    with Execution(Compute(workers=0)) as execution:
        model, task = reopen(manifest, output, data, execution)
        _, part = task.load(task.holder_of(str(user)))
        position = pc.index(part.history.ids.take(part.users).cast(pa.string()), str(user)).as_py()
        if position < 0:
            number, first = next(task.split(np.arange(min(task.n_asked, 3))))
            examples = listed(task.load(number)[1].history.ids.take(first).to_pylist())
            raise InputError(f"{output} has no user {user}. Its first users are {examples}.")
        reasons = explainer(model, task, manifest.request)(part, int(part.users[position]))
    return replace(reasons, facts={"user": str(user), "model": model.name, **reasons.facts})
