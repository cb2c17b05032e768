"""Searches over made-up scores, for the parts of `tune` that need no data."""

import math

from nextstop.models import registry
from nextstop.pipelines.tuning.ledger import Ledger
from nextstop.pipelines.tuning.records import Search
from nextstop.pipelines.tuning.space import choose_space
from nextstop.pipelines.tuning.trial import Outcome

SMALL_NETWORK = {"epochs": 4, "width": 16, "epoch_examples": 256}


def outcomes(search):
    return [trial.model_dump(exclude={"seconds"}) for trial in search.trials]


def search_of(model, space=None, higher_is_better=True, seed=0, **fixed):
    kind = registry.model_type(model).settings_type
    return Search(
        model=model,
        metric="score",
        higher_is_better=higher_is_better,
        seed=seed,
        space=choose_space(kind, space, fixed),
        fixed=fixed,
        start=kind.parse(fixed).model_dump(mode="json"),
        validation={},
        description="",
        data_sha256="",
        titles={"score": "score"},
    )


def ledger_of(search, trials, folder=None):
    return Ledger(search, folder, trials, math.inf)


def played(search, trials, score, folder=None):
    """The search once it has `trials` trials, each with `score(settings)`; None is a failure."""
    ledger = ledger_of(search, trials, folder)
    while order := ledger.next_order():
        value = score(order.settings)
        failed = Outcome("failed", cause="=no score")
        ledger.end(order.number, failed if value is None else Outcome("finished", {"score": value}))
    return ledger.search
