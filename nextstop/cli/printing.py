"""Tables and values on standard output. Users' text is printed as text, never as markup."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pyarrow as pa

    from nextstop.metrics.intervals import Estimate


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(Text(name), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(shown(value)) for value in row))
    print(f"\n{title}" if title else "")
    console = Console()
    console.width = console.width if console.is_terminal else 1000
    console.print(table)


def print_table(table: pa.Table, title: str = "") -> None:
    print_rows(table.column_names, zip(*table.to_pydict().values(), strict=True), title)


def print_notes(notes: Mapping[str, Any], indent: str = "  ") -> None:
    for note, value in notes.items():
        print(f"{indent}{note}: {shown(value)}")


def with_interval(estimate: Estimate, sign: str = "") -> str:
    """The value ± its margin, or with both bounds where the measure's range has cut one short."""
    value, low, high = estimate
    decimals = 4 if abs(value) < 1 and not high - low > 0.4 else 2
    if math.isnan(high):
        interval = ""
    elif math.isclose(high - value, value - low, abs_tol=1e-9):
        interval = f" ±{high - value:.{decimals}f}"
    else:
        interval = f" ({low:.{decimals}f} to {high:.{decimals}f})"
    return f"{value:{sign}.{decimals}f}{interval}"


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) >= 1 else f"{value:.4f}"
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)
