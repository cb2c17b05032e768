"""What travels with a job: its arguments as data, small files, and evidence about its paths."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from nextstop.actors.probe import fingerprint
from nextstop.data.io.object_stores import AWS_VARIABLES, Address, is_store_address
from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.pipelines.remote import job_arguments
from nextstop.pipelines.remote.job_arguments import Argument
from nextstop.pipelines.runtime import shared_paths as visibility
from nextstop.pipelines.runtime.cluster import Compute, connect

FOLDER = "nextstop_job"
"""Shipped apart from the package, so that an unchanged one keeps its kernels on the nodes."""
FILE = "submission.json"
MAX_CONFIG_BYTES = 1 << 20


class PathFingerprint(BaseModel):
    """What the submitter reads at a path. A node that reads the same shares it."""

    path: str
    fingerprint: str | None

    @classmethod
    def of(cls, place: Location) -> PathFingerprint:
        return cls(path=place.path, fingerprint=fingerprint(place))


class JobPath(BaseModel):
    given: str
    path: str
    is_output: bool
    sighting: PathFingerprint | None = None
    """Of an input, or of a marker beside an output."""
    is_submitters: bool = False
    """Whether the user means a place on their own machine, and not one that only nodes have."""

    def is_witnessed(self) -> bool:
        """Whether this machine reads what the submitter did."""
        theirs = self.sighting
        return theirs is not None and theirs == PathFingerprint.of(Location.of(theirs.path))


class Submission(BaseModel):
    """It is read by the code that was shipped with it, so it needs no format version."""

    arguments: list[str]
    places: list[JobPath]
    aws_variables: dict[str, str] | None


@contextmanager
def packed(command: Sequence[str], folder: Path, send_credentials: bool) -> Iterator[None]:
    """Fill `folder` for the job. The markers beside its outputs stay until the block ends."""
    arguments, places = [], []
    with ExitStack() as markers:
        for argument in job_arguments.parse(command):
            given = str(argument.value)
            if argument.role == "config" and os.path.isfile(os.path.expanduser(given)):
                argument = argument._replace(value=_ship(argument, folder))
            elif argument.role:
                places.append(_place(given, argument.role == "output", markers))
                argument = argument._replace(value=places[-1].path)
            arguments.append(argument)
        aws = {name: os.environ[name] for name in AWS_VARIABLES if name in os.environ}
        if send_credentials and "AWS_ACCESS_KEY_ID" not in aws:
            raise InputError("--send-credentials sends AWS_ACCESS_KEY_ID, which is not set.")
        submission = Submission(
            arguments=job_arguments.words(command[0], arguments),
            places=places,
            aws_variables=aws if send_credentials else None,
        )
        (folder / FILE).write_text(submission.model_dump_json(), encoding="utf-8")
        yield


@contextmanager
def accepted() -> Iterator[list[str]]:
    """On the cluster, connected: the job's arguments, once its plan and paths have passed."""
    os.chdir(import_module(FOLDER).__path__[0])
    submission = Submission.model_validate_json(Path(FILE).read_bytes())
    if submission.aws_variables is not None:
        for name in AWS_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(submission.aws_variables)
    for place in submission.places:
        _check_here(place)
    flags = {flag: value for flag, value, _ in job_arguments.parse(submission.arguments)}
    workers = int(flags["--workers"] or 0) if "--workers" in flags else None
    with connect(Compute()):
        Compute(workers, gpu="--gpu" in flags).checked()
        _check_other_nodes([each for each in submission.places if not is_store_address(each.path)])
        yield submission.arguments


def _ship(config: Argument, folder: Path) -> str:
    source = Path(str(config.value)).expanduser()
    if source.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{config.flag} {source} is over {MAX_CONFIG_BYTES >> 20} MiB.")
    copy = Path(str(config.flag).lstrip("-"), source.name)
    (folder / copy).parent.mkdir(exist_ok=True)
    shutil.copyfile(source, folder / copy)
    return copy.as_posix()


def _place(given: str, is_output: bool, markers: ExitStack) -> JobPath:
    if is_store_address(given):
        Address.parse(given)
        return JobPath(given=given, path=given, is_output=is_output)
    location = Location.of(given)
    relative = not os.path.isabs(location.shown)
    place = JobPath(given=given, path=location.path, is_output=is_output, is_submitters=relative)
    if is_output:
        try:
            place.sighting = PathFingerprint.of(
                markers.enter_context(visibility.marker_for(location))
            )
        except InputError:
            if relative:
                raise
    elif (sighting := PathFingerprint.of(location)).fingerprint:
        place.sighting, place.is_submitters = sighting, True
    elif relative:
        raise InputError(f"{given}: no such file or folder.")
    return place


def _check_here(place: JobPath) -> None:
    location = Location.of(place.path)
    if place.is_submitters and not place.is_witnessed():
        raise InputError(
            f"{place.given} is on the machine that submitted the job, and the cluster does not "
            f"see the same at {place.path}. {visibility.MEND}"
        )
    if not (location.is_folder() or location.is_file() or place.is_output):
        raise InputError(f"{place.given}: no such file or folder on the cluster.")


def _check_other_nodes(places: list[JobPath]) -> None:
    with ExitStack() as markers:
        read = {place.given: Location.of(place.path) for place in places}
        for place in (each for each in places if each.is_output):
            read[place.given] = markers.enter_context(visibility.marker_for(read[place.given]))
        if visibility.require_seen(read):
            return
    # With no node to ask, the head's own disk could take the result down with the cluster.
    for place in (each for each in places if each.is_output and not each.is_witnessed()):
        if not visibility.is_on_volume(Location.of(place.path)):
            raise InputError(f"only the head node would see {place.given}. {visibility.MEND}")
