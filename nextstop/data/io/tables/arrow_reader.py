"""Arrow's streaming CSV reader, wrapped to release its Python objects before it returns.

It reads ahead on a thread of its own, even after an error. If that thread calls or frees a Python
object while the interpreter exits, the process aborts or hangs.
"""

import time
import weakref
from collections.abc import Callable, Generator
from typing import Any

import pyarrow as pa
from pyarrow import csv

RETURN_SECONDS = 10.0
BUFFER_BYTES = 1 << 16

RaggedRowHandler = Callable[[csv.InvalidRow], str]


class _StreamProxy:
    """The only Python object that the reader holds."""

    closed = False

    def __init__(self, stream: Any, on_ragged_row: Any) -> None:
        self.stream, self.on_ragged_row = stream, on_ragged_row

    def read(self, size: int) -> Any:
        stream = self.stream
        del self  # or an error's traceback would keep the proxy alive
        return b"" if stream is None else stream.read(size)

    def close(self) -> None:
        self.stream = None

    def __call__(self, row: csv.InvalidRow) -> Any:
        return self.on_ragged_row(row)


def read_batches(
    stream: Any,
    reading: csv.ReadOptions,
    parsing: dict[str, Any],
    converting: csv.ConvertOptions,
    on_ragged_row: RaggedRowHandler | None = None,
) -> Generator[pa.RecordBatch]:
    """Yield the record batches of a stream of UTF-8 text."""
    proxy = _StreamProxy(stream, on_ragged_row)
    reference = weakref.ref(proxy)
    try:
        yield from csv.open_csv(
            # Through a buffer, so that the blocks are copies and not Python's bytes.
            pa.input_stream(pa.PythonFile(proxy, "r"), None, BUFFER_BYTES),
            reading,
            csv.ParseOptions(**parsing, invalid_row_handler=on_ragged_row and proxy),
            converting,
        )
    finally:
        proxy.close()
        del proxy
        deadline = time.monotonic() + RETURN_SECONDS
        while reference() is not None and time.monotonic() < deadline:
            time.sleep(1e-4)
