"""The one way that hot loops are compiled and cached."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with Numba: single-threaded, without the GIL, cached on disk.

    Numba notices only edits to a kernel's own file, and serves stale code after a callee in
    another file changes. So the cache folder is named after the sources of those callees,
    which the kernel's module must import by name.
    """
    if function is None:
        return partial(kernel, **options)
    config = cast(Any, numba.config)
    configured = config.CACHE_DIR
    root = configured or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nextstop")
    config.CACHE_DIR = os.path.expanduser(Path(root, _callees_digest(function.__module__)))
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
    finally:
        config.CACHE_DIR = configured


@cache
def _callees_digest(module: str) -> str:
    """A digest of every other source file whose kernels `module` can reach."""
    kernels = filter(is_jitted, vars(sys.modules[module]).values())
    digest = hashlib.sha256()
    for callee in sorted({found.__module__ for found in kernels} - {module}):
        digest.update(Path(str(sys.modules[callee].__file__)).read_bytes())
        digest.update(_callees_digest(callee).encode())
    return digest.hexdigest()[:16]
