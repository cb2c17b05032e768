"""Importing the libraries that take seconds to load."""

import gc
from importlib import import_module


def import_heavy(module: str) -> None:
    """Import a module with the garbage collector paused.

    torch and LightGBM make many long-lived objects as they load, and scanning those again and again
    is about a quarter of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        import_module(module)
    finally:
        if was_enabled:
            gc.enable()
