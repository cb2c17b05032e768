"""Every Python example of the README and the docs, run as a reader would."""

import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from journeys import town
from pages import gps_of
from pyarrow import compute as pc

import nextstop
from nextstop.data.io.writing import write_tables

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^ *```py(?:thon)?\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if EXAMPLE.search(page.read_text("utf-8"))
]


@pytest.fixture(scope="module")
def samples(city, city_files, tmp_path_factory):
    """The files that examples may name."""
    folder, trips = tmp_path_factory.mktemp("samples"), town()
    (folder / "city").mkdir()
    for name in ("data.csv.gz", "truth.csv.gz"):
        shutil.copy(city_files / name, folder / "city")
    later = trips.filter(pc.greater(trips["trip"], 32))
    step = np.arange(len(later)) % 10
    tables = {
        "gps.csv": gps_of(city[1]),
        "history.csv": trips.filter(pc.less_equal(trips["trip"], 32)),
        "prefixes.csv": later.filter(pa.array(step < 5)),
        "truth.csv": later.filter(pa.array(step == 9)).drop_columns("datetime"),
    }
    for name, table in tables.items():
        write_tables([table], folder / name)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_a_pages_examples_run_in_order(page, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        # With the blank lines, a traceback names the line of the page.
        code = "\n" * text.count("\n", 0, example.start(1)) + textwrap.dedent(example[1])
        exec(compile(code, page, "exec"), names)


def test_the_api_page_has_examples_and_names_everything_public():
    page = ROOT / "docs" / "python.md"
    assert page in PAGES
    text = page.read_text("utf-8")
    assert [name for name in nextstop.__all__ if not re.search(rf"`{name}\b", text)] == []
