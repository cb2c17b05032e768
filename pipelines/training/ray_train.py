"""A network's training plan as a Ray Train job: DDP over gloo on CPUs, and over NCCL on GPUs."""

import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
import safetensors.torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Queue

from nextstop.actors.training import ClusterConfig, OneMachineConfig, TrainJob
from nextstop.data.io.storage import Location
from nextstop.errors import NextstopError
from nextstop.models.training import Observer, TrainingPlan, Weights
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.autoscaling import wait_for_workers
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.loopback import environment
from nextstop.pipelines.runtime.signals import restoring_handlers
from nextstop.pipelines.runtime.temporary import temporary_folder

RESTARTS = 2
"""How often the workers start again from the latest checkpoint after one of them dies."""
TRAIN_SETTINGS = {
    # The end of a run is noticed when Ray looks, which by default is every two seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",
    # Ray Train waits for resources in silence, so `wait_for_workers` soon takes over.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "2",
}


def train_on_ray(
    plan: TrainingPlan,
    workers: int,
    *,
    gpu: bool = False,
    folder: Location | None = None,
    observer: Observer | None = None,
) -> Weights:
    """`run_plan` on workers of the connected cluster, once all of them can start.

    `observer` is called in this process. Only rank 0 uses `folder`, and the weights come back
    through Ray, so nodes need no shared disk.
    """
    shares = [ray.put(plan.share(rank, workers)) for rank in range(workers)]
    with ExitStack() as stack:
        events = stack.enter_context(_relayed_to(observer)) if observer else None
        scratch = stack.enter_context(temporary_folder())
        stack.enter_context(environment(TRAIN_SETTINGS))
        job, outcome = TrainJob(shares, folder, events), None
        while outcome is None:
            wait_for_workers(workers, Compute(gpu=gpu).needs)
            try:
                with _interruptible():
                    outcome = _trainer(job, plan.model, gpu, scratch).fit().return_value  # type: ignore[attr-defined]
            except TrainingFailedError as error:
                if not compat.lacked_resources(error):
                    raise _cause(error) from error
    if isinstance(outcome, NextstopError):
        raise outcome
    return {name: safetensors.torch.load(content) for name, content in outcome.items()}


def _trainer(job: TrainJob, model: str, gpu: bool, scratch: Path) -> TorchTrainer:
    return TorchTrainer(
        job.__call__,  # type: ignore[arg-type]
        torch_config=_process_group("nccl" if gpu else "gloo", str(scratch)),
        scaling_config=ScalingConfig(
            num_workers=len(job.shares), use_gpu=gpu, resources_per_worker={"CPU": 1}
        ),
        run_config=RunConfig(
            name=f"{model}-{uuid.uuid4().hex[:8]}",
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=RESTARTS, controller_failure_limit=RESTARTS),  # type: ignore[call-arg]
        ),
    )


def _process_group(backend: str, scratch: str) -> TorchConfig:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    if all(node["NodeManagerAddress"] == "127.0.0.1" for node in nodes):
        return OneMachineConfig(backend=backend, folder=scratch)
    return ClusterConfig(backend=backend)


def _cause(error: TrainingFailedError) -> Exception:
    """A worker's own message where that says it all, such as a full disk."""
    if not (failures := getattr(error, "worker_failures", {})):
        return NextstopError(str(error))
    for failure in failures.values():
        if isinstance(failure, NextstopError | OSError):
            return failure
    return NextstopError(f"training failed {1 + RESTARTS} times. {error}")


@contextmanager
def _relayed_to(observer: Observer) -> Iterator[Queue]:
    """A queue on this node, whose events a thread passes to `observer`."""
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    events = Queue(actor_options={"num_cpus": 0, "label_selector": here})

    def relay() -> None:
        for method, argument in iter(events.get, None):
            getattr(observer, method)(argument)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield events
    finally:
        events.put(None)
        thread.join()
        events.shutdown(force=True)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with status 0, and leaves its handler in place."""
    try:
        with restoring_handlers(signal.SIGINT):
            yield
    except SystemExit as stop:
        if stop.code:
            raise
        raise KeyboardInterrupt from None
