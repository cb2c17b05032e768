"""What travels with a job: its arguments as data, small files, and evidence about its paths."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from nextstop.actors.probe import fingerprint
from nextstop.commands.flags import PathRole
from nextstop.commands.parser import Arguments, parse
from nextstop.commands.table import COMMANDS
from nextstop.data.io.object_stores import AWS_VARIABLES, Address, is_store_address
from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.pipelines.runtime import shared_paths
from nextstop.pipelines.runtime.autoscaling import WAIT_VARIABLE, wait_minutes
from nextstop.pipelines.runtime.cluster import Compute, connect
from nextstop.pipelines.tasks.model_loading import registered_name

FOLDER = "nextstop_job"
"""Shipped apart from the package, so that an unchanged one keeps its kernels on the nodes."""
FILE = "submission.json"
MAX_CONFIG_BYTES = 1 << 20


class PathFingerprint(BaseModel):
    """What the submitter reads at a path. A node that reads the same shares it."""

    path: str
    digest: str | None

    @classmethod
    def of(cls, place: Location) -> PathFingerprint:
        return cls(path=place.path, digest=fingerprint(place))


class JobPath(BaseModel):
    given: str
    path: str
    is_output: bool
    fingerprint: PathFingerprint | None = None
    """Of an input, or of a marker beside an output."""
    is_submitters: bool = False
    """Whether the user means a place on their own machine, and not one that only nodes have."""

    def is_witnessed(self) -> bool:
        """Whether this machine reads what the submitter did."""
        theirs = self.fingerprint
        return theirs is not None and theirs == PathFingerprint.of(Location.of(theirs.path))


class Submission(BaseModel):
    """It is read by the code that was shipped with it, so it needs no format version."""

    command: str
    arguments: Arguments
    places: list[JobPath]
    aws_variables: dict[str, str] | None
    wait_minutes: float | None


@contextmanager
def packed(command: Sequence[str], folder: Path, send_credentials: bool) -> Iterator[None]:
    """Fill `folder` for the job. The markers beside its outputs stay until the block ends."""
    name, arguments = parse(command)
    if name == "submit" or "address" in arguments:
        raise InputError("a job uses the cluster that it runs on. Give --address before `--`.")
    places = []
    with ExitStack() as markers:

        def sent(keyword: str, role: PathRole, given: str) -> str:
            """The path as the job will know it."""
            if role == "config" and os.path.isfile(os.path.expanduser(given)):
                return _ship(keyword, given, folder)
            # A misspelt name is sent as it is, so that the job suggests the right one.
            is_folder = role == "model" and ("/" in given or os.path.isdir(given))
            if role == "model" and (registered_name(given) or not is_folder):
                return given
            places.append(_place(given, role == "output", markers))
            # A slash at the end asks for a folder of parts.
            is_parts = role == "output" and given.endswith("/")
            return places[-1].path.rstrip("/") + "/" if is_parts else places[-1].path

        for keyword, value in arguments.items():
            if role := COMMANDS[name].flags[keyword].path:
                send = partial(sent, keyword, role)
                arguments[keyword] = (
                    list(map(send, value)) if isinstance(value, list) else send(value)
                )
        aws = {name: os.environ[name] for name in AWS_VARIABLES if name in os.environ}
        if send_credentials and "AWS_ACCESS_KEY_ID" not in aws:
            raise InputError("--send-credentials sends AWS_ACCESS_KEY_ID, which is not set.")
        submission = Submission(
            command=name,
            arguments=arguments,
            places=places,
            aws_variables=aws if send_credentials else None,
            wait_minutes=wait_minutes() if WAIT_VARIABLE in os.environ else None,
        )
        (folder / FILE).write_text(submission.model_dump_json(), encoding="utf-8")
        yield


@contextmanager
def accepted() -> Iterator[Submission]:
    """On the cluster, connected: the submission, once its plan and paths have passed."""
    os.chdir(import_module(FOLDER).__path__[0])
    submission = Submission.model_validate_json(Path(FILE).read_bytes())
    if submission.aws_variables is not None:
        for name in AWS_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(submission.aws_variables)
    if submission.wait_minutes is not None:
        os.environ[WAIT_VARIABLE] = str(submission.wait_minutes)
    for place in submission.places:
        _check_here(place)
    with connect(Compute()):
        Compute(submission.arguments.get("workers"), gpu="gpu" in submission.arguments).checked()
        _check_other_nodes([each for each in submission.places if not is_store_address(each.path)])
        yield submission


def _ship(flag: str, given: str, folder: Path) -> str:
    source = Path(given).expanduser()
    if source.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"--{flag} {source} is over {MAX_CONFIG_BYTES >> 20} MiB.")
    (folder / flag).mkdir()
    source.copy_into(folder / flag)
    return f"{flag}/{source.name}"


def _place(given: str, is_output: bool, markers: ExitStack) -> JobPath:
    if is_store_address(given):
        Address.parse(given)
        return JobPath(given=given, path=given, is_output=is_output)
    location = Location.of(given)
    relative = not os.path.isabs(location.shown)
    place = JobPath(given=given, path=location.path, is_output=is_output, is_submitters=relative)
    if is_output:
        try:
            place.fingerprint = PathFingerprint.of(
                markers.enter_context(shared_paths.marker_for(location))
            )
        except InputError:
            if relative:
                raise
    elif (seen := PathFingerprint.of(location)).digest:
        place.fingerprint, place.is_submitters = seen, True
    elif relative:
        raise InputError(f"{given}: no such file or folder.")
    return place


def _check_here(place: JobPath) -> None:
    location = Location.of(place.path)
    if place.is_submitters and not place.is_witnessed():
        raise InputError(
            f"{place.given} is on the machine that submitted the job, and the cluster does not "
            f"see the same at {place.path}. {shared_paths.REMEDY}"
        )
    if not (location.is_folder() or location.is_file() or place.is_output):
        raise InputError(f"{place.given}: no such file or folder on the cluster.")


def _check_other_nodes(places: list[JobPath]) -> None:
    with ExitStack() as markers:
        read = {place.given: Location.of(place.path) for place in places}
        for place in (each for each in places if each.is_output):
            read[place.given] = markers.enter_context(shared_paths.marker_for(read[place.given]))
        if shared_paths.require_seen(read):
            return
    # With no node to ask, the head's own disk could take the result down with the cluster.
    for place in (each for each in places if each.is_output and not each.is_witnessed()):
        if not shared_paths.is_on_volume(Location.of(place.path)):
            raise InputError(f"only the head node would see {place.given}. {shared_paths.REMEDY}")
