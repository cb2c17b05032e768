import json

import pytest

from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.baselines import UserMode
from nextstop.models.settings import Span


class Weighty(UserMode):
    content = b"first"

    def weights(self):
        return {"weights.txt": self.content}


@pytest.mark.parametrize("name", registry.MODELS)
def test_every_value_that_a_search_may_try_is_a_valid_setting(name):
    kind = registry.model_type(name)
    assert kind.name == name
    for setting, values in kind.settings_type.search_space.items():
        for value in (values.low, values.high) if isinstance(values, Span) else values:
            assert getattr(kind.settings_type.parse({setting: value}), setting) == value


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("bigrm", {}, "unknown model 'bigrm'. Did you mean bigram?"),
        ("bigram", {"topp": "1"}, "unknown setting 'topp'. Did you mean top_p?"),
        ("bigram", {"top_p": "7"}, "setting top_p=7: .* less than or equal to 1"),
    ],
)
def test_a_wrong_name_or_value_is_explained(name, settings, message):
    with pytest.raises(InputError, match=message):
        registry.create(name, settings)


def test_saving_over_a_model_leaves_only_the_new_one_and_other_peoples_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    model = Weighty()
    model.save(tmp_path)
    model.content = b"second"
    model.save(tmp_path)
    assert [file.read_bytes() for file in tmp_path.glob("*weights.txt")] == [b"second"]
    assert (tmp_path / "notes.txt").exists()


def test_damaged_weights_are_refused(tmp_path):
    Weighty().save(tmp_path)
    next(tmp_path.glob("*weights.txt")).write_text("fir")
    with pytest.raises(InputError, match="is damaged"):
        registry.load(tmp_path)


def test_a_model_from_a_later_release_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99, "novelty": 1}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade nextstop"):
        registry.load(tmp_path)
