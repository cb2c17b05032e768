"""`explain`: why one user got their prediction, recomputed from the manifest."""

from dataclasses import replace

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.errors import InputError
from nextstop.models.base import Explanation
from nextstop.pipelines.artifacts.manifest import Manifest
from nextstop.pipelines.reporting.explanations import explainer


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
    model, task = manifest.reopen(output, data)
    ids = task.history.ids.take(task.users).cast(pa.string())
    position = pc.index(ids, str(user)).as_py()
    if position < 0:
        examples = ", ".join(ids[:3].to_pylist())
        raise InputError(f"{output} has no user {user}. Its first users are {examples}.")
    reasons = explainer(model, task, manifest.request)(int(task.users[position]))
    return replace(reasons, facts={"user": str(user), "model": model.name, **reasons.facts})
