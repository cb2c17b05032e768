"""Whether other machines see a path, found by having them read it."""

import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from nextstop.actors.probe import fingerprints
from nextstop.data.io.storage import Location
from nextstop.errors import InputError, NextstopError

LOOK_SECONDS = 120.0
REMEDY = "Use s3://, gs:// or a mount that every node shares."


def require_shared(output: Location) -> None:
    """Refuse an output that some node of the connected cluster cannot see."""
    if _other_nodes():
        with marker_for(output) as marker:
            require_seen({str(output): marker})


def is_shared(inputs: Sequence[Location], output: Location | None = None) -> bool:
    """Whether every node of the connected cluster sees these inputs, and this output."""
    try:
        require_seen({str(place): place for place in inputs})
        if output:
            require_shared(output)
    except InputError:
        return False
    return True


def require_seen(places: Mapping[str, Location]) -> int:
    """Refuse unless every other node reads at each place, by its label, what this one does.

    Returns how many nodes were asked and answered.
    """
    import ray
    from ray.exceptions import GetTimeoutError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    wanted = list(places.values())
    look = ray.remote(fingerprints).options
    answers = {
        (node, host): look(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        ).remote(wanted)
        for node, host in (_other_nodes() if places else {}).items()
    }
    expected, witnesses = fingerprints(wanted), 0
    for (_, host), answer in answers.items():
        try:
            found = ray.get(answer, timeout=LOOK_SECONDS)
        except GetTimeoutError:
            raise NextstopError(f"the node at {host} hangs on {', '.join(places)}.") from None
        except RayError as error:
            if isinstance(error, RayTaskError):
                raise
            continue  # the node has left the cluster
        witnesses += 1
        for label, theirs, ours in zip(places, found, expected, strict=True):
            if theirs != ours:
                remedy = (
                    REMEDY if places[label].is_local else "Give every node access to the bucket."
                )
                raise InputError(f"the node at {host} cannot see {label}. {remedy}")
    return witnesses


@contextmanager
def marker_for(output: Location) -> Iterator[Location]:
    """A new file, at `output` or as near as a folder exists. Whoever reads it shares the place."""
    folder = Location.of(_nearest_folder(output)) if output.is_local else output.sibling("")
    marker = folder / f".nextstop-{uuid.uuid4().hex}"
    try:
        marker.write_bytes(marker.name.encode())
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno else error
        raise InputError(f"cannot write {output}, in {folder}: {cause}.") from error
    try:
        yield marker
    finally:
        marker.delete()


def is_on_volume(place: Location) -> bool:
    """Whether this is on a mounted volume, and not among the machine's own files."""
    own = {os.stat(folder).st_dev for folder in ("/", tempfile.gettempdir())}
    return _nearest_folder(place).stat().st_dev not in own


def _nearest_folder(place: Location) -> Path:
    path = Path(place.path)
    return next(folder for folder in (path, *path.parents) if os.path.isdir(folder))


def _other_nodes() -> dict[str, str]:
    """The address of each live node but this one, by id."""
    import ray

    from nextstop.pipelines.runtime.autoscaling import live_nodes

    here = ray.get_runtime_context().get_node_id()
    return {n["NodeID"]: n["NodeManagerAddress"] for n in live_nodes() if n["NodeID"] != here}
