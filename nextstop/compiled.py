"""The one way that hot loops are compiled and cached."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast, overload

import numba
from numba.extending import is_jitted


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with Numba: single-threaded, without the GIL, cached on disk.

    Numba serves stale code after a callee in another file changes, and fails on a cache that
    names a module which has since moved. So the cache folder is named after the sources of the
    kernel and of its callees, which the kernel's module must import by name.
    """
    if function is None:
        return partial(kernel, **options)
    config = cast(Any, numba.config)
    configured = config.CACHE_DIR
    folder = _cache_folder(configured, _sources_digest(function.__module__))
    config.CACHE_DIR = folder or configured
    try:
        return numba.njit(cache=bool(folder), nogil=True, error_model="numpy", **options)(function)
    finally:
        config.CACHE_DIR = configured


@cache
def _cache_folder(configured: str, name: str) -> str | None:
    """A folder called `name` that this account can write in, or None to compile every time."""
    home_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nextstop")
    preferred = os.path.expanduser(Path(configured or home_cache, name))
    # The tilde stays for an account that has no home.
    with suppress(OSError):
        if not preferred.startswith("~"):
            return _writable(Path(preferred))
    with suppress(OSError):
        own = Path(tempfile.gettempdir(), f"nextstop-kernels-{os.getuid()}")
        own.mkdir(0o700, exist_ok=True)
        # Cached kernels are run, so nobody else may have been able to put any here.
        if (status := own.lstat()).st_uid == os.getuid() and not status.st_mode & 0o077:
            return _writable(own / name)
    return None


def _writable(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return str(folder)


@cache
def _sources_digest(module: str) -> str:
    """A digest of a module's source, and of every other whose kernels it can reach."""
    kernels = filter(is_jitted, vars(sys.modules[module]).values())
    digest = hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes())
    for callee in sorted({found.__module__ for found in kernels} - {module}):
        digest.update(_sources_digest(callee).encode())
    return digest.hexdigest()[:16]
