"""From what a user names (a model, a folder, settings) to a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nextstop.data.io.storage import Location, PathLike
from nextstop.errors import InputError, unknown_name
from nextstop.models import registry
from nextstop.models.base import Model

ModelChoice = PathLike | Model[Any]
"""A name, a name with settings (`similarity:preset=paper`), a saved folder or a fitted model."""


def choose_model(
    choice: ModelChoice | None,
    settings: Mapping[str, Any] | None,
    seed: int,
    default: str,
    among: Collection[str],
) -> tuple[Model[Any], bool]:
    """The model, one of `among`, and whether it still needs fitting.

    `settings` may name the model that they are for under the key `model`, as `tune` writes them.
    """
    values = dict(settings or {})
    meant_for = values.pop("model", None)
    choice = choice or meant_for or default
    if name := registered_name(choice):
        values |= assignments(str(choice).partition(":")[2].split(","))
        model = registry.create(name, values, seed)
    else:
        model = _fitted(choice, among)
        if values:
            raise InputError(
                f"a fitted model keeps its settings, so {', '.join(values)} cannot be set. "
                f"Train {model.name} again with them."
            )
    if meant_for not in (None, model.name):
        raise InputError(f"the settings are for {meant_for}, and the model is {model.name}.")
    if model.name in registry.MODELS and model.name not in among:
        raise InputError(f"{model.name} answers another question. Use one of {', '.join(among)}.")
    return model, name is not None


def choose_models(
    choices: Sequence[ModelChoice],
    settings: Mapping[str, Any] | None,
    seed: int,
    defaults: Sequence[str],
    among: Collection[str],
) -> dict[str, tuple[Model[Any], bool]]:
    """`choose_model` for each choice, by its label. A setting goes to every model that has it."""
    values = dict(settings or {})
    meant_for = values.pop("model", None)
    chosen: dict[str, tuple[Model[Any], bool]] = {}
    known: set[str] = set()
    for choice in choices or [*filter(None, [meant_for]), *defaults]:
        name = registered_name(choice)
        fields = {}
        if name and meant_for in (None, name):
            fields = registry.model_type(name).settings_type.model_fields
        known |= fields.keys()
        own = {key: value for key, value in values.items() if key in fields}
        label = f"{choice.name} ({len(chosen) + 1})" if isinstance(choice, Model) else str(choice)
        chosen[label] = choose_model(choice, own, seed, defaults[0], among)
    for key in values.keys() - known:
        raise InputError(unknown_name("setting", key, sorted(known)))
    return chosen


def registered_name(choice: ModelChoice) -> str | None:
    """The name in a choice that is not a fitted model or its folder."""
    name = choice.partition(":")[0] if isinstance(choice, str) else None
    return name if name in registry.MODELS else None


def model_folder(choice: ModelChoice | None) -> ModelChoice | None:
    """The choice, if it names a saved model. That is one of the command's inputs."""
    return None if choice is None or registered_name(choice) else choice


def assignments(texts: Collection[str]) -> dict[str, str]:
    """Settings from `key=value` texts."""
    pairs = [text.partition("=") for text in texts if text]
    for key, sign, _ in pairs:
        if not sign:
            raise InputError(f"the setting {key!r} has no value. Write it as {key}=VALUE.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _fitted(choice: ModelChoice, among: Collection[str]) -> Model[Any]:
    if isinstance(choice, Model):
        return choice
    if not Location.of(choice).is_folder():
        raise InputError(f"{unknown_name('model', str(choice), list(among))} Nor is it a folder.")
    return registry.load(choice)
