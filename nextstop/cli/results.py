"""How each command prints what its function returns."""

import posixpath
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from nextstop.cli.printing import print_json, print_notes, print_rows, print_table, with_interval
from nextstop.commands.parser import Arguments
from nextstop.errors import InputError

if TYPE_CHECKING:
    from nextstop.data.io.submissions import Fault
    from nextstop.models.base import Explanation
    from nextstop.pipelines.artifacts.outputs import Written
    from nextstop.pipelines.evaluation.comparison import Comparison
    from nextstop.pipelines.evaluation.result import Evaluation
    from nextstop.pipelines.remote.client import Job
    from nextstop.pipelines.submit import Submitted
    from nextstop.pipelines.tuning.records import Search

SHOWN_TRIALS = 4


def _written(files: Written | list[Written], _: Arguments) -> None:
    from nextstop.data.io.tables.columns import counted

    for file in files if isinstance(files, list) else [files]:
        print(f"Wrote {counted(file.rows, 'row')} for {counted(file.users, 'user')} to {file.path}")
        print_notes(file.notes)


def _comparison(comparison: Comparison, given: Arguments) -> None:
    if given.get("json"):
        print_json(comparison.as_dict())
        return
    print(comparison.description)
    titles, first = comparison.titles, next(iter(comparison.measures))
    for title, estimates, sign in (
        ("Means, ± their 95% intervals over users", comparison.estimates(), ""),
        (f"Difference from {first}, paired by user", comparison.differences(), "+"),
    ):
        rows = [
            [titles[name], *(with_interval(found[name], sign) for found in estimates.values())]
            for name in titles
        ]
        if estimates:
            print_rows(["", *estimates], rows, title)
    for model, notes in comparison.notes.items():
        print(f"\n{model}")
        print_notes(notes)


def _evaluation(found: Evaluation, given: Arguments) -> None:
    by = given.get("by")
    table = {"user": found.by_user, "day": found.by_day}[by]() if by else None
    if given.get("json"):
        print_json(found.as_dict() | ({f"by_{by}": table.to_pylist()} if table else {}))
        return
    print(found.description)
    rows = [(found.titles[name], with_interval(each)) for name, each in found.estimates().items()]
    print_rows(["", "mean ± 95% over users"], rows)
    if table:
        print_table(table)


def _explanation(reasons: Explanation, given: Arguments) -> None:
    if given.get("json"):
        print_json(
            reasons.facts | {name: rows.to_pylist() for name, rows in reasons.tables.items()}
        )
        return
    print_notes(reasons.facts, indent="")
    for title, table in reasons.tables.items():
        print_table(table, title)


def _faults(faults: list[Fault], given: Arguments) -> None:
    submission = given["submission"]
    for fault in faults:
        more = f" (and {fault.count - 1:,} more)" if fault.count > 1 else ""
        print(f"{submission}, {fault.first}{more}: {fault.cause}.")
    if faults:
        raise InputError(f"{submission} is not valid: {len(faults)} kind(s) of fault.")
    print(f"{submission} is valid.")


def _search(search: Search, given: Arguments) -> None:
    print(search.description)
    statuses = [trial.status for trial in search.trials]
    counts = (f"{statuses.count(status)} {status}" for status in ("finished", "pruned", "failed"))
    print(f"{len(statuses)} trials: {', '.join(counts)}.")
    if search.best:
        shown = [t for n, t in enumerate(search.ranked) if n < SHOWN_TRIALS or t is search.defaults]
        header = ["defaults" if t is search.defaults else f"trial {t.number}" for t in shown]
        rows = [[title, *(t.scores[name] for t in shown)] for name, title in search.titles.items()]
        rows += [[name, *(str(trial.settings[name]) for trial in shown)] for name in search.space]
        title = f"The best by {search.metric}. Being chosen on this period flatters the first."
        print_rows(["", *header], rows, title)
    print(f"\nUse it with --config {posixpath.join(given['out'], 'best.yaml')}")
    if (
        given.get("hold_back", True)
        and search.defaults
        and search.best not in (None, search.defaults)
    ):
        before, after = map(search.as_model, (search.defaults, search.ranked[0]))
        print(f"Check it on the held-back period with: backtest --model {before} --model {after}")


def _submitted(sent: Submitted, given: Arguments) -> None:
    print(sent.output if given.get("wait", True) else f"{sent.job.id}\n", end="")


def _jobs(jobs: list[Job], given: Arguments) -> None:
    if given.get("json"):
        print_json([vars(job) for job in jobs])
        return
    rows = [(j.id, j.status, j.exit_status, f"{j.started:%F %T}", j.command) for j in jobs]
    print_rows(["job", "status", "exit", "started", "command"], rows)


def _lines(lines: Iterable[str], _: Arguments) -> None:
    for line in lines:
        print(line, flush=True)


def _log(lines: Iterable[str], given: Arguments) -> None:
    from nextstop.pipelines.remote.logs import RESULT

    _lines((line.removeprefix(RESULT) for line in lines), given)


PRINTERS: dict[str, Callable[[Any, Arguments], None]] = {
    "demo": _comparison,
    "synth": _lines,
    "prepare": _lines,
    "stays": _written,
    "predict": _written,
    "explain": _explanation,
    "crowd": _written,
    "report": lambda path, _: print(f"Wrote {path}"),
    "evaluate": _evaluation,
    "validate": _faults,
    "backtest": _comparison,
    "train": lambda model, given: print(f"Saved {model.name} in {given['out']}"),
    "tune": _search,
    "destinations": _written,
    "submit": _submitted,
    "list_jobs": _jobs,
    "job_logs": _log,
    "stop_job": lambda job, _: print(f"{job.id}: {job.status}"),
}
