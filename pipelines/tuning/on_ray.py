"""Trials side by side on Ray Tune, which takes its suggestions and its verdicts from the ledger."""

import logging
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from nextstop.errors import NextstopError
from nextstop.pipelines.runtime.cluster import environment
from nextstop.pipelines.tuning.ledger import Ledger
from nextstop.pipelines.tuning.ray_trial import TrialActor
from nextstop.pipelines.tuning.trial import Outcome, cause_of
from nextstop.pipelines.tuning.validation import Validation

RETRIES = 1
"""How often a trial starts again after its process or its node dies."""
SWEEP_SECONDS = 5.0
DYING_SECONDS = 15.0
SILENCE = {"RAY_AIR_NEW_OUTPUT": "0", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}


def search_on_ray(ledger: Ledger, validation: Validation, at_once: int, gpu: bool) -> None:
    """Run trials on the connected cluster, each on one CPU, until the ledger wants no more."""
    actor = tune.with_parameters(TrialActor, validation=validation, gpu=gpu)
    sweeper = _Sweeper()
    # Tune's own records are pickles, and the ledger has all that a later run needs.
    with tempfile.TemporaryDirectory(prefix="nextstop-") as scratch, _quiet():
        tuner = tune.Tuner(
            tune.with_resources(actor, {"cpu": 1}),
            tune_config=tune.TuneConfig(
                search_alg=_Suggestions(ledger),
                scheduler=_Verdicts(ledger),
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,
                verbose=0,
                stop=_Deadline(ledger),
                callbacks=[_Endings(ledger), sweeper],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            if isinstance(error.__context__, NextstopError | OSError):
                raise error.__context__ from None
            raise
        finally:
            sweeper.finish()
    if not ledger.is_over:  # Tune answers Ctrl-C by returning.
        raise KeyboardInterrupt


class _Suggestions(Searcher):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def suggest(self, trial_id: str) -> Any:
        order = self._ledger.next_order()
        return vars(order) if order else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The ledger hears of it from `_Verdicts` or `_Endings`, which see the trial itself."""


class _Verdicts(FIFOScheduler):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._ledger = ledger

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number, error = trial.config["number"], result.get("validation_error")
        if error is None or self._ledger.goes_on(number, int(result["epoch"]), error):
            return self.CONTINUE
        self._ledger.end(number, Outcome("pruned", seconds=result["seconds"]))
        return self.STOP


class _Endings(tune.Callback):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "outcome" in result:
            self._ledger.end(trial.config["number"], Outcome(**result["outcome"]))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error()
        cause = f"its process crashed {1 + RETRIES} times. {cause_of(error) if error else ''}"
        self._ledger.end(trial.config["number"], Outcome("failed", cause=cause.strip()))


class _Deadline(tune.Stopper):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._ledger.seconds_left <= 0


class _Sweeper(tune.Callback):
    """Ends the Ray Train job of a trial that crashed or was cut short, and frees its GPU.

    Ray would keep that until this whole program ends: its own cleaner needs the dashboard.
    """

    def __init__(self) -> None:
        self._earlier = set(_groups_of_actors())
        self._next = 0.0
        self._actors: dict[str, Any] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._actors[trial.trial_id] = trial.temporary_state.ray_actor

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._actors.pop(trial.trial_id, None)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if time.monotonic() > self._next:
            self._next = time.monotonic() + SWEEP_SECONDS
            self._sweep()

    def finish(self) -> None:
        # Tune only asks an actor to exit, and one that drives a job would wait for its end.
        for actor in self._actors.values():
            ray.kill(actor)
        # A job's controller outlives its trial by a moment.
        deadline = time.monotonic() + DYING_SECONDS
        while self._sweep() and time.monotonic() < deadline:
            time.sleep(0.1)

    def _sweep(self) -> bool:
        """Remove each new group whose maker is dead. Returns whether there were new groups."""
        groups = {k: dead for k, dead in _groups_of_actors().items() if k not in self._earlier}
        for key in filter(groups.get, groups):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(key)))
        return bool(groups)


def _groups_of_actors() -> dict[bytes, bool]:
    """The placement groups that this program's actors made, and whether the maker is dead."""
    from ray._private.state import actors, state
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]

    # Ray's public table leaves out who made a group. This one's `creator_actor_dead` can stay
    # false after a kill.
    table = state._connect_and_get_accessor().get_placement_group_table()
    return {
        group.placement_group_id: actors(group.creator_actor_id.hex()).get("State", "DEAD")
        == "DEAD"
        for group in map(PlacementGroupTableData.FromString, table)
        if group.creator_job_id.hex() == ray.get_runtime_context().get_job_id()
        and not ray.ActorID(group.creator_actor_id).is_nil()
        and not (group.is_detached or group.state == group.REMOVED)
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """Without Tune's messages and log files, and without its signal handlers afterwards."""
    with environment(SILENCE), ExitStack() as stack:
        for logger in map(logging.getLogger, ("ray.tune", "ray.air")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        handlers = {kind: signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGUSR1)}
        try:
            yield
        finally:
            for kind, handler in handlers.items():
                if signal.getsignal(kind) is not handler:
                    signal.signal(kind, handler)
