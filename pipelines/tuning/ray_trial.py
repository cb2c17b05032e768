"""A Ray Tune actor: it runs one trial after another, and drives a Ray Train job for a network."""

import queue
import threading
import time
from typing import Any

import ray
from ray import tune
from ray.util.queue import Queue

from nextstop.models import registry
from nextstop.pipelines.tuning.trial import Order, run_trial, seconds_since
from nextstop.pipelines.tuning.validation import Validation

ANSWER_SECONDS = 1.0
"""Tune can stop a trial only between steps, so a step returns this soon even without news."""


class TrialActor(tune.Trainable):
    """The trial runs on a thread. A step gives its next news: an epoch's measures, or its outcome.

    Tune answers an epoch by taking another step, or prunes the trial by resetting or stopping.
    """

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], validation: Validation, gpu: bool
    ) -> None:
        self._validation, self._gpu = validation, gpu
        is_network = registry.create(config["model"]).runs_on_gpu
        self._news, self._verdicts = (
            Queue(actor_options={"num_cpus": 0}) if is_network else queue.Queue[Any]()
            for _ in range(2)
        )
        self._awaits_verdict = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        order = Order(**{name: new_config[name] for name in Order.__annotations__})
        self._thread = threading.Thread(target=self._run, args=(order,), daemon=True)
        return True

    def step(self) -> dict[str, Any]:
        # Not before: Tune does not retry a trial that dies while its actor is being reset.
        if self._thread.ident is None:
            self._started = time.perf_counter()
            self._thread.start()
        if self._awaits_verdict:
            self._verdicts.put(True)
            self._awaits_verdict = False
        try:
            news = self._news.get(timeout=ANSWER_SECONDS)
        except queue.Empty:
            return {}
        self._awaits_verdict = "outcome" not in news
        return {**news, "seconds": seconds_since(self._started)}

    def cleanup(self) -> None:
        """End a pruned trial's Ray Train job, and wait until it has freed its worker."""
        if self._awaits_verdict:
            self._verdicts.put(False)
            self._awaits_verdict = False
            self._news.get()
        while not self._verdicts.empty():  # Meant for a controller that died.
            self._verdicts.get()

    def _run(self, order: Order) -> None:
        outcome = run_trial(order, self._validation, self._train)
        self._news.put({"outcome": vars(outcome), "done": True})

    def _train(self, network: Any, plan: Any) -> None:
        from nextstop.actors.tuning import AskEachEpoch
        from nextstop.pipelines.training.ray_train import train_on_ray

        assert isinstance(self._news, Queue)
        assert isinstance(self._verdicts, Queue)
        # This actor holds a CPU and idles while its worker trains, so the worker asks only for the
        # same node, or for a GPU. Asking for CPUs too could deadlock: trials may hold them all.
        address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
        beside = {} if self._gpu else {f"node:{address}": 0.001}
        ask = AskEachEpoch(self._news, self._verdicts)
        network.adopt(
            train_on_ray(plan, 1, gpu=self._gpu, resources=beside, callbacks=[ask], watched=False)
        )
