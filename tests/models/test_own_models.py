"""Models that users write themselves."""

import subprocess
import textwrap
from collections import Counter

import numpy as np
import pytest
from commands import PROGRAM

import nextstop
from nextstop.data.io.reading import read_records
from nextstop.data.partitions import blocks
from nextstop.data.questions import masked_task
from nextstop.data.trajectories import Forecast
from nextstop.models import registry
from nextstop.models.base import Explanation
from nextstop.models.forecaster import Forecaster, Request
from nextstop.models.settings import Settings


class Busiest(Forecaster):
    """Everyone is in the city's busiest cell."""

    name, settings_type = "busiest", Settings

    def seconds_per_user(self, task):
        return 1e-5

    def _summarize(self, partition):
        return Counter(zip(partition.history.x.tolist(), partition.history.y.tolist(), strict=True))

    def _merge(self, summaries, task):
        return sum(summaries, Counter()).most_common(1)[0][0]

    def _predict(self, city, users, request, tally):
        slots = city.task.slots(users)
        return Forecast.of(slots, *np.repeat([city.pool], slots.n_rows, axis=0).T)

    def _explain(self, city, user, request):
        return Explanation({"busiest cell": str(city.pool)})


@pytest.fixture(autouse=True)
def no_registered_models(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def data(city_files):
    return city_files / "data.csv.gz"


def test_a_registered_model_is_known_by_name_to_every_function(data, tmp_path):
    with pytest.raises(nextstop.InputError, match="unknown model 'busiest'"):
        nextstop.train("busiest", data)
    assert nextstop.register_model(Busiest) is Busiest
    nextstop.train("busiest", data, tmp_path / "model")
    nextstop.predict(data, tmp_path / "out.csv", model=tmp_path / "model")
    assert "busiest cell" in nextstop.explain(tmp_path / "out.csv", 30).facts
    assert list(nextstop.backtest(data, models=["busiest"]).measures) == ["busiest"]


def test_explain_finds_a_model_that_was_given_as_an_instance(data, tmp_path):
    nextstop.predict(data, tmp_path / "out.csv", model=Busiest())
    assert nextstop.explain(tmp_path / "out.csv", 30).facts["model"] == "busiest"


def test_a_built_in_name_is_not_taken():
    with pytest.raises(nextstop.InputError, match="routine is a built-in model"):
        nextstop.register_model(type("Mine", (Busiest,), {"name": "routine"}))


@pytest.mark.slow
def test_the_command_line_finds_a_model_through_an_entry_point(data, tmp_path):
    source = """
        from nextstop.models.baselines import UserMode
        class Mine(UserMode):
            name = "mine"
    """
    (tmp_path / "my_models.py").write_text(textwrap.dedent(source))
    (installed := tmp_path / "my_models-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my-models\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[nextstop.models]\nmine = my_models:Mine\n")
    subprocess.run([*PROGRAM, "predict", data, "--model", "mine", "--out", "o.csv"], cwd=tmp_path)
    assert b"model: mine" in subprocess.check_output(
        [*PROGRAM, "explain", "o.csv", "--user", "30"], cwd=tmp_path
    )


@pytest.mark.parametrize("model", [Busiest(), registry.create("similarity")])
def test_a_summary_does_not_depend_on_the_partitions(model, data, monkeypatch):
    task = masked_task(read_records(data))
    whole = model.predict(model.prepare(task), task.users, Request())
    monkeypatch.setattr(blocks, "PARTITION_ROWS", 500)
    parts = model.predict(model.prepare(task), task.users, Request())
    assert sum(len(part.users) for part in task.partitions()) == 12 < len(list(task.partitions()))
    assert np.array_equal([whole.x, whole.y], [parts.x, parts.y])


def test_a_model_with_only_a_pool_sees_the_whole_city(data, monkeypatch):
    class Whole(Busiest):
        def _pool(self, task):
            return task.history.n_users, 1

    monkeypatch.setattr(blocks, "PARTITION_ROWS", 500)
    assert nextstop.predict(data, model=Whole())["x"].unique().to_pylist() == [40]


@pytest.mark.slow
def test_an_instance_that_needs_fitting_is_fitted_and_one_that_is_fitted_is_not(data):
    settings = {"effort": "fast", "training_rows": 8000}
    instance = registry.create("routine", settings)
    by_name = nextstop.predict(data, settings=settings, top=1)
    assert nextstop.predict(data, model=instance, top=1) == by_name
    assert not instance.is_fitted
    instance.fit([])
    assert nextstop.predict(data, model=instance, top=1) != by_name
