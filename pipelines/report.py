"""`report`: tell what each input is, work out its views, and write one HTML file."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from nextstop import __version__
from nextstop.data.io.inputs import input_list
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.io.tables.parts import format_of
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError
from nextstop.metrics.scores import Edition, check_edition
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.evaluation.comparison import Comparison
from nextstop.pipelines.reporting.crowd import is_crowd, with_crowd
from nextstop.pipelines.reporting.forecast import with_forecast
from nextstop.pipelines.reporting.ranked import with_ranked
from nextstop.pipelines.reporting.results import comparison_view, search_of
from nextstop.pipelines.reporting.sampling import Sample
from nextstop.pipelines.reporting.sources import read_sources
from nextstop.pipelines.tasks import DESTINATIONS
from nextstop.pipelines.tuning.records import Search, is_search
from nextstop.reports import views
from nextstop.reports.page import render

log = logging.getLogger("nextstop")

Reportable = TableInput | Comparison | Search

_FLAGS = {
    "a forecast": {"truth", "data", "user"},
    "ranked destinations": {"truth", "history", "prefixes", "user"},
}


def report(
    inputs: Reportable | Sequence[Reportable],
    out: PathLike,
    *,
    truth: TableInput | None = None,
    data: TableInput | None = None,
    history: TableInput | None = None,
    prefixes: TableInput | None = None,
    users: Sequence[int | str] = (),
    sample: int | None = None,
    title: str | None = None,
    edition: Edition = 2025,
    seed: int = 0,
    **reading: Unpack[TripKeywords],
) -> str:
    """Draw maps, scores and explanations in one HTML file that needs no network.

    Parameters
    ----------
    inputs
        At most one table (a forecast, ranked destinations or a crowd), one backtest (the result or
        its JSON file) and one search (the result or its folder).
    out
        The file to write, which ends in .html.
    truth
        What happened. It adds the table's scores.
    data
        What a forecast was made from, where no manifest leads to it.
    history, prefixes
        What destinations were ranked from.
    users
        The ids of users to show one by one.
    sample, seed
        How many more users to draw at random, and the seed. By default 12, or 0 with `users`.
    title
        The heading. By default the inputs' names.
    edition, **reading
        As for `evaluate`.

    Returns
    -------
    str
        The path of the file.

    Raises
    ------
    InputError
        If an input cannot be read, or an argument does not go with it.
    """
    check_edition(edition)
    options, output = TripOptions.parse(reading), Location.of(out)
    if format_of(output) not in (("html", None), ("htm", None)) or output.is_folder():
        raise InputError(f"--out is {out}. Name a file that ends in .html.")
    shown = Sample([users] if isinstance(users, int | str) else users, sample, seed)
    given = input_list(cast(Any, inputs))
    guard([*given, truth, data, history, prefixes, *options.tables], [Target(output)])
    found: dict[type, Any] = {}
    for item in map(_view_or_table, given):
        kind = (
            type(item)
            if isinstance(item, views.ComparisonView | views.SearchView)
            else views.TableView
        )
        if found.setdefault(kind, item) is not item:
            raise InputError("a report takes one table, one backtest and one search at most.")
    table = found.get(views.TableView)
    names = [Location.of(item).name for item in given if is_path(item)]
    page = views.Report(title or ", ".join(names) or "Report", __version__)
    page = replace(
        page, contest=found.get(views.ComparisonView), search=found.get(views.SearchView)
    )

    beside = {"truth": truth, "data": data, "history": history, "prefixes": prefixes}
    flags = {name for name, value in beside.items() if value is not None}
    flags |= {"user"} if shown.named else set()
    if table is None:
        _refuse_others(flags, "a backtest or a search")
    elif is_crowd(table, options.for_side_tables()):
        _refuse_others(flags, "a crowd")
        page = with_crowd(page, table)
    elif DESTINATIONS.recognizes(table, options):
        _refuse_others(flags, "ranked destinations")
        page = with_ranked(page, table, truth, history, prefixes, shown, options)
    else:
        _refuse_others(flags, "a forecast")
        sources = read_sources(table, truth, data, edition, options.for_forecasts())
        for note in sources.notes:
            log.info(note)
        page = with_forecast(page, sources, shown, edition)
    output.write_bytes(render(page).encode())
    if page.shows_individuals:
        log.info("%s shows where individual people are. Share it with care.", output)
    return str(output)


def _view_or_table(item: Reportable) -> views.ComparisonView | views.SearchView | TableInput:
    if isinstance(item, Comparison):
        return comparison_view(item.as_dict(), "the comparison")
    if isinstance(item, Search):
        return search_of(item)
    if not is_path(item):
        return item
    location = Location.of(item)
    if is_search(location):
        return search_of(Search.load(location))
    if format_of(location) == ("json", None):
        try:
            content = json.loads(location.read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{location} is not JSON: {error}.") from None
        if not (isinstance(content, dict) and "features" in content):
            return comparison_view(content, str(location))
    return item


def _refuse_others(flags: set[str], kind: str) -> None:
    for flag in sorted(flags - _FLAGS.get(kind, set())):
        owners = " or ".join(owner for owner, own in _FLAGS.items() if flag in own)
        raise InputError(f"--{flag} goes with {owners}, and the input is {kind}. Leave it out.")
