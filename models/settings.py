"""Typed settings of a model, with presets and the ranges that a search tries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nextstop.errors import InputError, unknown_name


@dataclass(frozen=True)
class Span:
    """A range to search, ends included. Whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False


class Settings(BaseModel):
    """A flat set of named values. A field's docstring says what it does, with its unit."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    presets: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]]] = {}
    """Settings that stand for others: `{"preset": {"paper": {"components": 2}}}`.

    The outer key is a field. Its value picks defaults, which the user's own settings override.
    """
    search_space: ClassVar[Mapping[str, Span | Sequence[Any]]] = {}
    """What `tune` tries for each setting: a span, or a list of choices."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """The settings that `given` asks for. Values may be text, as `--set` gives them."""
        for name in given.keys() - cls.model_fields.keys():
            raise InputError(unknown_name("setting", str(name), list(cls.model_fields)))
        implied: dict[str, Any] = {}
        for field, choices in cls.presets.items():
            implied |= choices.get(str(given.get(field, cls.model_fields[field].default)), {})
        try:
            return cls.model_validate(implied | dict(given))
        except ValidationError as error:
            fault = error.errors()[0]
            where = f"setting {fault['loc'][0]}={fault['input']}" if fault["loc"] else "settings"
            raise InputError(f"{where}: {fault['msg'].removeprefix('Value error, ')}.") from error
