import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from searches import played, search_of

from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.settings import Span
from nextstop.pipelines.tuning.space import choose_space, rounded


def kind_of(model):
    return registry.model_type(model).settings_type


def space_of(model, text):
    return choose_space(kind_of(model), yaml.safe_load(text), ())


@pytest.mark.parametrize("model", registry.MODELS)
def test_every_model_with_settings_has_a_space_whose_draws_it_accepts(model):
    if not kind_of(model).model_fields:
        return
    trials = played(search_of(model), 8, lambda settings: 0.0).trials
    assert [trial.status for trial in trials] == ["finished"] * 8


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("mtsa-sc", "window spatial_weight destination_weight recovery_weight threshold_meters"),
        ("mtsa-sc", "heads width"),
        ("adversarial", "window adversarial_weight distance_weight"),
        ("similarity", "band_hours neighbours components close_distance acceptable_distance"),
    ],
)
def test_built_in_spaces_cover_the_methods_own_settings(model, names):
    assert choose_space(kind_of(model), None, ()).keys() >= set(names.split())


def test_a_fixed_setting_leaves_the_built_in_space_but_not_the_users():
    kind = kind_of("markov")
    assert list(choose_space(kind, None, {"trips"})) == ["backoff"]
    assert list(choose_space(kind, {"trips": [5, 9]}, {"trips"})) == ["trips"]
    with pytest.raises(InputError, match="every setting of the built-in space is fixed"):
        choose_space(kind, None, {"trips", "backoff"})


def test_values_take_the_settings_type_however_yaml_reads_them():
    space = space_of(
        "similarity",
        """
        weak_weight: {low: 1e-2, high: 1, log: true}
        other_type_weight: {low: 0, high: 1}
        neighbours: {low: 1.0, high: "9"}
        own_history: [yes, no, true]
        timeout_seconds: [null, 5]
        """,
    )
    assert repr(space) == repr(
        {
            "weak_weight": Span(0.01, 1.0, True),
            "other_type_weight": Span(0.0, 1.0),
            "neighbours": Span(1, 9),
            "own_history": [True, False],
            "timeout_seconds": [None, 5.0],
        }
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "names no setting"),
        ("neighbors: [1, 2]", "Did you mean neighbours"),
        ("neighbours: 4", "Give a list of choices"),
        ("neighbours: []", "Give a list of choices"),
        ("neighbours: {min: 1, max: 4}", "Give a list of choices"),
        ("neighbours: {low: 4, high: 4}", "not below high 4"),
        ("neighbours: {low: 0, high: 4, log: true}", "must lie above 0"),
        ("neighbours: {low: 1, high: 4, log: 10}", "Give true or false"),
        ("neighbours: {low: 1, high: 4.5}", "neighbours=4.5: Input should be a valid integer"),
        ("neighbours: [1, -2]", "neighbours=-2: Input should be greater than or equal to 0"),
        ("reach_cells: {low: 1, high: .inf}", "finite"),
        ("anchor: {low: home, high: last}", "not numbers"),
        ("anchor: [home, work]", "'home' or 'last'"),
    ],
)
def test_a_mistake_in_a_space_is_named(text, message):
    with pytest.raises(InputError, match=message):
        space_of("similarity", text)


def test_a_span_draws_only_multiples_where_the_setting_needs_them():
    search = played(search_of("gru", {"width": {"low": 16, "high": 64}}), 9, lambda _: 0.0)
    assert sorted(trial.settings["width"] for trial in search.trials) == [16, 32, 48, 64]


@settings(max_examples=200)
@given(st.floats(1e-6, 1e6), st.floats(1e-4, 1e3), st.floats(0, 1))
def test_rounding_stays_in_the_span_and_moves_a_draw_by_little_of_it(low, width, share):
    span = Span(low, low + width)
    drawn = min(low + share * width, span.high)
    value = rounded(kind_of("similarity"), "reach_cells", span, drawn)
    assert span.low <= value <= span.high
    assert abs(value - drawn) <= 0.051 * width
