"""The settings that a search varies, each with its span or its choices."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from nextstop.errors import InputError, unknown_name
from nextstop.models.settings import Settings, Span

Value = bool | int | float | str | None
Space = dict[str, Span | list[Value]]
"""A span's ends are `int` exactly where the setting is a whole number."""

FORMS = "Give a list of choices, [8, 16], or a span, {low: 0.01, high: 1, log: true}."
DIGITS = 3
"""A drawn number keeps this many significant digits, which is finer than any search can tell."""


def choose_space(
    kind: type[Settings], given: Mapping[str, Any] | None, fixed: Collection[str]
) -> Space:
    """The user's space, or else the model's own without the settings that the user has fixed."""
    if given is None:
        given = {name: values for name, values in kind.search_space.items() if name not in fixed}
        if not given:
            raise InputError("every setting of the built-in space is fixed. Give a --space.")
    if not given:
        raise InputError(f"--space names no setting. {FORMS}")
    for name in given.keys() - kind.model_fields.keys():
        raise InputError(f"--space: {unknown_name('setting', str(name), list(kind.model_fields))}")
    return {name: _dimension(kind, name, values) for name, values in given.items()}


def contains(space: Space, settings: Mapping[str, Any]) -> bool:
    return all(
        settings[name] is not None and values.low <= settings[name] <= values.high
        if isinstance(values, Span)
        else settings[name] in values
        for name, values in space.items()
    )


def rounded(kind: type[Settings], name: str, span: Span, drawn: float) -> float:
    """The nearest number in `span` that the setting takes and that is short to write."""
    if isinstance(span.low, int):
        rules = kind.model_fields[name].metadata
        step: int = next((rule.multiple_of for rule in rules if hasattr(rule, "multiple_of")), 1)
        return round(drawn / step) * step
    # A narrow span far from zero needs more digits.
    digits = DIGITS + len(str(int(abs(drawn) / (span.high - span.low)))) - 1
    return min(max(float(f"{drawn:.{digits}g}"), span.low), span.high)


def _dimension(kind: type[Settings], name: str, given: Any) -> Span | list[Value]:
    if isinstance(given, Span):
        given = vars(given)
    if isinstance(given, Sequence) and not isinstance(given, str) and given:
        return list(dict.fromkeys(_value(kind, name, choice) for choice in given))
    if not isinstance(given, Mapping) or given.keys() - {"log"} != {"low", "high"}:
        raise InputError(f"--space: {name} is {given!r}. {FORMS}")
    low, high, log = *(_value(kind, name, given[end]) for end in ("low", "high")), given.get("log")
    if isinstance(low, bool | str | None) or isinstance(high, bool | str | None):
        raise InputError(f"--space: the ends of {name} are not numbers. Give a list of choices.")
    if not low < high:
        raise InputError(f"--space: {name} has low {low:g}, which is not below high {high:g}.")
    if not isinstance(log, bool | None):
        raise InputError(f"--space: {name} has log {log!r}. Give true or false.")
    if log and low <= 0:
        raise InputError(f"--space: {name} has low {low:g}, and a log span must lie above 0.")
    return Span(low, high, bool(log))


def _value(kind: type[Settings], name: str, given: Any) -> Value:
    """`given` in the setting's own type: YAML reads `1e-3` as text, and `0` as a whole number."""
    field = kind.model_fields[name]
    allowed: Any = Annotated[field.annotation, None, *field.metadata]
    adapter = TypeAdapter(allowed, config=ConfigDict(allow_inf_nan=False))
    try:
        value: Value = adapter.validate_python(given)
    except ValidationError as error:
        raise InputError(f"--space: {name}={given}: {error.errors()[0]['msg']}.") from error
    return value
