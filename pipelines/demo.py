"""`demo`: a synthetic city, predicted on an embedded Ray and scored."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nextstop.data.io.storage import Location, PathLike
from nextstop.metrics.scores import titles
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.manifest import forecast_targets
from nextstop.pipelines.evaluate import evaluate
from nextstop.pipelines.evaluation.comparison import Comparison
from nextstop.pipelines.predict import predict
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.synth import synth

log = logging.getLogger("nextstop")

USERS, MASKED_USERS = 300, 60
MODELS = ("routine", "similarity")
BASELINES = ("slot-mode", "user-mode", "bigram")


def demo(out: PathLike = "nextstop-demo") -> Comparison:
    """Predict a small synthetic city with several models on a private Ray, and compare them.

    Parameters
    ----------
    out
        The folder for the city and each model's predictions.

    Returns
    -------
    Comparison
        As `backtest` does.

    Raises
    ------
    InputError
        If `out` holds a file of the same name that nextstop did not write.
    """
    files = {name: Location.of(out) / f"{name}.csv.gz" for name in MODELS + BASELINES}
    guard([], [each for file in files.values() for each in forecast_targets(file, is_named=False)])
    data, truth = synth(out, users=USERS, masked_users=MASKED_USERS)
    scores = {}
    with connect(Compute()):
        actors = min(placeable_workers(Compute()), 2)
        for name, file in files.items():
            log.info("Predicting with %s.", name)
            with _warnings_only():
                predict(data, str(file), model=name, workers=actors if name in MODELS else 0)
                scores[name] = evaluate(file, truth).scores
    names = titles(2025)
    return Comparison(
        f"Synthetic city of {USERS} users: the last 15 days of {MASKED_USERS} are masked. "
        f"The files are in {out}.",
        {"protocol": "masked", "users": MASKED_USERS, "edition": 2025},
        names,
        {model: {name: found.by_user(name) for name in names} for model, found in scores.items()},
    )


@contextmanager
def _warnings_only() -> Iterator[None]:
    """Each step would say again what the same files hold."""
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)
