"""Searches over made-up scores, for the parts of `tune` that need no data."""

from types import SimpleNamespace

from nextstop.errors import NextstopError
from nextstop.models import registry
from nextstop.pipelines.tuning.records import Search
from nextstop.pipelines.tuning.space import choose_space
from nextstop.pipelines.tuning.trial import Objective
from nextstop.pipelines.tuning.trial_log import TrialLog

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


class Made:
    """A validation period whose score is a function of the settings. None is a failure."""

    training = ()

    def __init__(self, score):
        self.function = score

    def score(self, model, workers, tally):
        if (value := self.function(model.settings.model_dump())) is None:
            raise NextstopError("=no score")
        return {"score": SimpleNamespace(mean=value)}


class Unfitted:
    """Has a model's settings, and fits nothing."""

    runs_on_gpu = False

    def __init__(self, settings, seed):
        self.settings = settings

    def fit(self, data):
        pass


def objective_of(search, score):
    settings_type = registry.model_type(search.model).settings_type
    return Objective(
        search, type("Kind", (Unfitted,), {"settings_type": settings_type}), Made(score)
    )


def played(search, trials, score, folder=None):
    """The search once it has `trials` trials, each with `score(settings)`."""
    from nextstop.pipelines.tuning.runners import search_in_process

    log = TrialLog(search, folder, trials)
    search_in_process(log, objective_of(search, score))
    return log.search
