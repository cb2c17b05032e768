"""`evaluate`: score predictions against the truth."""

from typing import Unpack

from nextstop.data.io.tables import TableInput
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.metrics.scores import Edition, check_edition
from nextstop.pipelines.evaluation.result import Evaluation
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import TASKS


def evaluate(
    predictions: TableInput,
    truth: TableInput,
    *,
    edition: Edition = 2025,
    workers: int | None = None,
    address: str | None = None,
    **reading: Unpack[TripKeywords],
) -> Evaluation:
    """Score a forecast, or ranked destinations, against the truth.

    Parameters
    ----------
    predictions
        A path or a table, as `predict` or `destinations` gives them.
    truth
        What happened. It may hold more days, trips and users.
    edition
        The challenge's GEO-BLEU and DTW of 2025, or of 2024.
    workers, address
        As for `predict`. Only large forecasts are scored on workers.
    **reading
        As for `predict` and `destinations`. They describe the truth.

    Returns
    -------
    Evaluation
        With `estimates()`, `by_user()`, `by_day()` and `as_dict()`.

    Raises
    ------
    InputError
        If a table cannot be read, or a predicted user lacks an answer that the truth asks for.
    """
    check_edition(edition)
    options = TripOptions.parse(reading)
    task = next(task for task in TASKS if task.recognizes(predictions, options))
    with Execution(Compute(workers, address).checked()) as execution:
        return task.evaluate(predictions, truth, options, edition, execution)
