"""From what a user names (a model, a folder, settings) to a model."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

from nextstop.data.io.storage import Location, PathLike
from nextstop.errors import InputError, unknown_name
from nextstop.models import registry
from nextstop.models.base import MODEL_FILE, Model, SavedModel
from nextstop.pipelines.tasks.base import PredictionTask

ModelChoice = PathLike | Model[Any]
"""A name, a name with settings (`similarity:preset=paper`), a saved folder or a model."""


def choose_model(
    task: PredictionTask,
    choice: ModelChoice | None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    gpu: bool = False,
) -> Any:
    """The model for `task` that the user means. If it is not fitted, it is the caller's to fit.

    `settings` may name the model that they are for under the key `model`, as `tune` writes them.
    """
    values = dict(settings or {})
    meant_for = values.pop("model", None)
    choice = choice or meant_for or task.default_model
    kind = model_class(choice)
    if meant_for not in (None, kind.name):
        raise InputError(f"the settings are for {meant_for}, and the model is {kind.name}.")
    if not issubclass(kind, task.interface):
        others = ", ".join(task.built_in_models)
        raise InputError(f"{kind.name} answers another question. Use one of {others}.")
    if registered_name(choice):
        model = kind(kind.settings_type.parse(values | inline_settings(str(choice))), seed)
    elif values:
        raise InputError(
            f"a fitted model keeps its settings, so {', '.join(values)} cannot be set. "
            f"Train {kind.name} again with them."
        )
    elif isinstance(choice, Model):
        model = choice if choice.is_fitted else deepcopy(choice)
        if kind.name not in registry.MODELS:
            registry.register_model(kind)  # `explain` will look for it by name.
    else:
        model = registry.load(choice)
    if gpu and not model.runs_on_gpu:
        model.use_gpu()
    return model


def choose_models(
    task: PredictionTask, choices: Sequence[ModelChoice], settings: Mapping[str, Any], seed: int
) -> dict[str, Any]:
    """`choose_model` for each choice, by its label. A setting goes to every model that has it."""
    values = dict(settings)
    meant_for, chosen, known = values.pop("model", None), dict[str, Any](), set[str]()
    for choice in choices:
        name = registered_name(choice)
        takes_settings = name and meant_for in (None, name)
        fields = model_class(choice).settings_type.model_fields.keys() if takes_settings else set()
        known |= fields
        label = f"{choice.name} ({len(chosen) + 1})" if isinstance(choice, Model) else str(choice)
        chosen[label] = choose_model(
            task, choice, {k: values[k] for k in values if k in fields}, seed
        )
    for key in values.keys() - known:
        raise InputError(unknown_name("setting", key, sorted(known)))
    return chosen


def model_class(choice: ModelChoice) -> type[Model[Any]]:
    if isinstance(choice, Model):
        return type(choice)
    if name := registered_name(choice):
        return registry.model_type(name)
    if not (folder := Location.of(choice)).is_folder():
        raise InputError(
            f"{unknown_name('model', str(choice), registry.names())} Nor is it a folder."
        )
    return registry.model_type(SavedModel.read(folder / MODEL_FILE).model)


def named_class(text: str) -> type[Model[Any]]:
    """The class of a model that must be given by name, with or without settings."""
    return registry.model_type(str(text).partition(":")[0])


def registered_name(choice: ModelChoice) -> str | None:
    """The name in a choice that is not a model or its folder."""
    name = choice.partition(":")[0] if isinstance(choice, str) else ""
    return name if name and registry.is_known(name) else None


def model_folder(choice: ModelChoice | None) -> ModelChoice | None:
    """The choice, if it names a saved model. That is one of the command's inputs."""
    return None if choice is None or registered_name(choice) else choice


def inline_settings(choice: str) -> dict[str, str]:
    """The settings that follow a model's name."""
    return assignments(choice.partition(":")[2].split(","))


def assignments(texts: Collection[str]) -> dict[str, str]:
    """Settings from `key=value` texts."""
    pairs = [text.partition("=") for text in texts if text]
    for key, sign, _ in pairs:
        if not sign:
            raise InputError(f"the setting {key!r} has no value. Write it as {key}=VALUE.")
    return {key.strip(): value.strip() for key, _, value in pairs}
