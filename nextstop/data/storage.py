"""Files and folders on a disk or an object store, through pyarrow.fs."""

import hashlib
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from nextstop.errors import InputError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """A path on a file system. It prints as the user wrote it."""

    filesystem: fs.FileSystem
    path: str
    shown: str

    @classmethod
    def of(cls, given: "PathLike | Location") -> "Location":
        if isinstance(given, Location):
            return given
        shown = os.fspath(given)
        if "://" not in shown:
            return cls(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(shown)), shown)
        try:
            filesystem, path = fs.FileSystem.from_uri(shown)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{shown}: {error}") from error
        return cls(filesystem, path, shown)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Location":
        return Location(
            self.filesystem, posixpath.join(self.path, name), posixpath.join(self.shown, name)
        )

    def sibling(self, name: str) -> "Location":
        path, shown = (posixpath.dirname(text.rstrip("/")) for text in (self.path, self.shown))
        return Location(self.filesystem, path, shown) / name

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def absolute(self) -> str:
        """Text that names this place from any working directory."""
        return self.path if self.is_local else self.shown

    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).is_file)

    def is_folder(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    def is_same(self, other: "Location") -> bool:
        if self.is_local and other.is_local:
            return os.path.realpath(self.path) == os.path.realpath(other.path)
        return self.path == other.path

    def files(self, recursive: bool = False) -> list["Location"]:
        """The files in this folder, by name. None if there is no such folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        paths = (info.path for info in self.filesystem.get_file_info(selector) if info.is_file)
        return [self / posixpath.relpath(path, self.path) for path in sorted(paths)]

    def open(self) -> pa.NativeFile:
        """The file's bytes as stored, for random access."""
        if not self.is_file():
            raise InputError(f"{self}: no such file.")
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    @contextmanager
    def replace(self) -> Iterator[pa.NativeFile]:
        """A stream whose bytes become this file only if the block ends without an error."""
        partial = self.sibling(f".{self.name}.{uuid.uuid4().hex[:8]}.partial")
        if self.is_local:
            self.filesystem.create_dir(posixpath.dirname(self.path))
        try:
            with self.filesystem.open_output_stream(partial.path, compression=None) as stream:
                yield stream
            self.filesystem.move(partial.path, self.path)
        except BaseException:
            partial.delete()
            raise

    def write_bytes(self, content: bytes) -> None:
        with self.replace() as stream:
            stream.write(content)

    def delete(self) -> None:
        """Remove this file, or this folder with all that it holds, if it exists."""
        with suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)

    def sha256(self) -> str:
        """The hash of this file, or of the names and contents of this folder's files."""
        digest = hashlib.sha256()
        if self.is_folder():
            for part in self.files(recursive=True):
                digest.update(f"{posixpath.relpath(part.path, self.path)} {part.sha256()}".encode())
        else:
            with self.open() as file:
                while block := file.read_buffer(1 << 22):
                    digest.update(block)
        return digest.hexdigest()
