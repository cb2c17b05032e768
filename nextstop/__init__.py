"""Predict where people go next. Each command of the `nextstop` program is a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nextstop.errors import InputError, NextstopError

if TYPE_CHECKING:
    from nextstop.models.registry import register_model
    from nextstop.pipelines.backtest import backtest
    from nextstop.pipelines.crowd import crowd
    from nextstop.pipelines.demo import demo
    from nextstop.pipelines.destinations import destinations
    from nextstop.pipelines.evaluate import evaluate
    from nextstop.pipelines.explain import explain
    from nextstop.pipelines.jobs import job_logs, list_jobs, stop_job
    from nextstop.pipelines.predict import predict
    from nextstop.pipelines.prepare import prepare
    from nextstop.pipelines.report import report
    from nextstop.pipelines.stays import stays
    from nextstop.pipelines.submit import submit
    from nextstop.pipelines.synth import synth
    from nextstop.pipelines.train import train
    from nextstop.pipelines.tune import tune
    from nextstop.pipelines.validate import validate

__version__ = "0.2.0"

__all__ = [
    "InputError",
    "NextstopError",
    "backtest",
    "crowd",
    "demo",
    "destinations",
    "evaluate",
    "explain",
    "job_logs",
    "list_jobs",
    "predict",
    "prepare",
    "register_model",
    "report",
    "stays",
    "stop_job",
    "submit",
    "synth",
    "train",
    "tune",
    "validate",
]


def _load(name: str) -> Any:
    """A function's module is imported on first use, so that `import nextstop` is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'nextstop' has no attribute {name!r}")
    module = "models.registry" if name == "register_model" else f"pipelines.{name}"
    return getattr(import_module(f"nextstop.{'pipelines.jobs' if 'job' in name else module}"), name)


if not TYPE_CHECKING:
    __getattr__, __dir__ = _load, __all__.copy
