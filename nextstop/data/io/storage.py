"""Files and folders on a disk or an object store, through pyarrow.fs."""

import errno
import glob
import hashlib
import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from nextstop.data.io.object_stores import Address, is_store_address, store_error
from nextstop.errors import InputError, NextstopError

PathLike = str | os.PathLike[str]

REQUEST_BYTES = 1 << 23
"""Each read from an object store is a request, and a decompressor asks for 64 KiB at a time."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Location:
    """A path on a file system. It prints as the user wrote it."""

    filesystem: fs.FileSystem
    path: str
    shown: str
    query: str = ""
    """The `?options` of an object store's address."""
    byte_range: range | None = None
    """The only bytes that `stream` gives."""

    @classmethod
    def of(cls, given: PathLike | Location) -> Location:
        if isinstance(given, Location):
            return given
        shown = os.fspath(given)
        if shown.startswith("file://"):
            shown = unquote(urlsplit(shown).path)
        if not is_store_address(shown):
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(shown)), shown)
        address = Address.parse(shown)
        shown, mark, options = shown.partition("?")
        return cls(address.filesystem(), address.path, shown, mark + options)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> Location:
        path, shown = (posixpath.join(text, name) for text in (self.path, self.shown))
        return Location(self.filesystem, path, shown, self.query)

    def sibling(self, name: str) -> Location:
        """Return `name` in the same folder. For a bucket, which has no parent, it is inside."""
        if self._is_bucket:
            return self / name
        path, shown = (posixpath.dirname(text.rstrip("/")) for text in (self.path, self.shown))
        return Location(self.filesystem, path, shown, self.query) / name

    def span(self, start: int, stop: int) -> Location:
        """A range of this file's bytes."""
        shown = f"{self.shown} from byte {start:,}" if start else self.shown
        return Location(self.filesystem, self.path, shown, self.query, range(start, stop))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def absolute(self) -> str:
        """A path or address that names this location from any working directory."""
        return self.path if self.is_local else self.shown + self.query

    def info(self) -> fs.FileInfo:
        """The type, size and time of change. A missing bucket is an error, unlike a missing key."""
        with self._explained():
            info = self.filesystem.get_file_info(self.path)
        if info.type == fs.FileType.NotFound and not self.is_local:
            bucket = self.path.partition("/")[0]
            # A role may be allowed some keys, and no question about their bucket.
            with suppress(OSError):
                if self.filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
                    raise InputError(f"{self}: there is no bucket {bucket}.")
        return info

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def is_same(self, other: Location) -> bool:
        if self.is_local and other.is_local:
            with suppress(OSError):  # This also sees through a disk that ignores letter case.
                return os.path.samefile(self.path, other.path)
            return os.path.realpath(self.path) == os.path.realpath(other.path)
        same_store = type(self.filesystem) is type(other.filesystem)
        return same_store and self.path.rstrip("/") == other.path.rstrip("/")

    def is_inside(self, folder: Location) -> bool:
        """Whether this lies at any depth under `folder`, as written or with links followed."""
        paths = {self.path, os.path.realpath(self.path)} if self.is_local else {self.path}
        above = (parent for path in paths for parent in PurePosixPath(path).parents)
        return any(folder.is_same(Location(self.filesystem, str(path), "")) for path in above)

    def files(self, recursive: bool = False) -> list[Location]:
        """List this folder's files, sorted by name. The list is empty if there is no folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._explained():
            paths = [info.path for info in self.filesystem.get_file_info(selector) if info.is_file]
        return [self / self._within(path) for path in sorted(paths)]

    def open(self) -> pa.NativeFile:
        """Open the file for random access, without decompressing it."""
        if not self.is_file():
            raise InputError(f"{self}: no such file.")
        with self._explained():
            return self.filesystem.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        """Open the file for sequential reading, without decompressing it."""
        file, span = self.open(), self.byte_range
        if span:
            file = file.get_stream(span.start, len(span))
        return pa.input_stream(file, None, None if self.is_local else REQUEST_BYTES)

    def read_bytes(self) -> bytes:
        with self.open() as file, self._explained():
            return bytes(file.read())

    @contextmanager
    def replace(self, durable: bool = True) -> Iterator[pa.NativeFile]:
        """Write atomically: the stream becomes this file only if the block raises no error.

        A file that no later run will read need not be `durable`, which saves waiting for the disk.
        """
        try:
            with self._renamed(durable) if self.is_local else self._uploaded() as stream:
                yield stream
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            disk = "" if self.is_local else f" in {tempfile.gettempdir()}"
            raise NextstopError(
                f"cannot write {self}: {os.strerror(error.errno).lower()}{disk}. "
                "Make room, and run the same command again."
            ) from error

    def write_bytes(self, content: bytes, durable: bool = True) -> None:
        with self.replace(durable) as stream:
            stream.write(content)

    def delete(self) -> None:
        """Remove this file, or this folder with all that it holds, if it exists."""
        with self._explained(), suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def delete_partials(self) -> None:
        """Remove the temporary files that a killed `replace` left for this file or folder."""
        if self.is_local:
            beside = glob.escape(self.sibling(f".{self.name}").path)
            for start in (beside, f"{glob.escape(self.path)}/.*"):
                for partial in glob.glob(f"{start}.{'[0-9a-f]' * 8}.partial"):
                    Location.of(partial).delete()

    def sha256(self) -> str:
        """The hash of this file, or of the names and contents of this folder's files."""
        digest = hashlib.sha256()
        if self.is_folder():
            for part in self.files(recursive=True):
                digest.update(f"{self._within(part.path)} {part.sha256()}".encode())
        else:
            with self.open() as file, self._explained():
                while block := file.read_buffer(REQUEST_BYTES):
                    digest.update(block)
        return digest.hexdigest()

    @property
    def _is_bucket(self) -> bool:
        return not self.is_local and "/" not in self.path

    def _within(self, path: str) -> str:
        return path.removeprefix(self.path).lstrip("/")

    @contextmanager
    def _renamed(self, durable: bool) -> Iterator[pa.NativeFile]:
        partial = self.sibling(f".{self.name}.{uuid.uuid4().hex[:8]}.partial")
        self.filesystem.create_dir(posixpath.dirname(self.path))
        try:
            with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                yield stream
            # Or a machine that fails could keep the new name, and lose the bytes.
            if durable:
                with open(partial.path, "rb") as written:
                    os.fsync(written.fileno())
            self.filesystem.move(partial.path, self.path)
        except BaseException:
            partial.delete()
            raise

    @contextmanager
    def _uploaded(self) -> Iterator[pa.NativeFile]:
        """pyarrow cannot abandon an upload: a stream that is dropped publishes what it has. So the
        bytes wait on this disk, and go up in one call that Ctrl-C cannot cut short."""
        with tempfile.TemporaryFile() as waiting:  # It has no name, so a kill leaves nothing.
            path = f"/dev/fd/{waiting.fileno()}"
            with pa.OSFile(path, "wb") as stream:
                yield stream
            waiting.seek(0)  # On macOS, opening that path shares this file's position.
            with self._explained():
                fs.copy_files(path, self.path, destination_filesystem=self.filesystem)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            if self.is_local:
                raise
            raise store_error(self.shown, error) from error
