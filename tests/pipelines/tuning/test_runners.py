"""`tune` on a real Ray with two CPUs and no dashboard."""

import os
import signal
import threading
import time

import journeys
import pytest
import ray
import searches
from searches import SMALL_NETWORK, objective_of, outcomes, search_of

import nextstop
from nextstop.errors import InputError
from nextstop.pipelines.tuning.records import Search
from nextstop.pipelines.tuning.trial_log import TrialLog

pytestmark = pytest.mark.usefixtures("ray_cluster")


def held_groups(*states):
    groups = ray.util.placement_group_table()
    return {key for key in groups if groups[key]["state"] in (states or ("CREATED", "PENDING"))}


def test_ray_goes_on_from_a_search_in_process_and_gives_the_same_trials(
    city_files, tmp_path, capfd
):
    data, handler = city_files / "data.csv.gz", signal.getsignal(signal.SIGINT)
    nextstop.tune("similarity", data, tmp_path, trials=2, workers=0)
    on_ray = nextstop.tune("similarity", data, tmp_path, trials=9, workers=1)
    assert outcomes(on_ray) == outcomes(nextstop.tune("similarity", data, trials=9, workers=0))
    assert on_ray == Search.load(tmp_path)
    assert signal.getsignal(signal.SIGINT) is handler
    assert not capfd.readouterr().out


@pytest.fixture
def search_on_ray():
    from nextstop.pipelines.tuning.runners import search_on_ray

    ray.cloudpickle.register_pickle_by_value(searches)  # Workers cannot import the tests.
    yield search_on_ray
    ray.cloudpickle.unregister_pickle_by_value(searches)


@pytest.mark.cluster
def test_a_trial_whose_process_dies_is_retried_once_and_the_search_goes_on(search_on_ray, tmp_path):
    def score(settings):
        neighbours, mark = settings["neighbours"], tmp_path / "died"
        if neighbours == 1 or (neighbours == 2 and not mark.exists()):
            if neighbours == 2:
                mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / (neighbours - 3)

    log = TrialLog(search_of("similarity", {"neighbours": [1, 2, 3, 4]}), None, 9)
    search_on_ray(log, objective_of(log.search, score), at_once=2)
    trials = {trial.settings["neighbours"]: trial for trial in log.search.trials}
    assert {n: trial.scores.get("score") for n, trial in trials.items()} == {
        8: 0.2,
        1: None,
        2: -1,
        3: None,
        4: 1,
    }
    assert "crashed 2 times" in trials[1].cause
    assert trials[3].cause == "ZeroDivisionError: division by zero"


@pytest.mark.cluster
def test_a_lagging_network_is_pruned_and_frees_its_worker_for_the_next_trial():
    town, before = journeys.town(), held_groups()
    options = {"space": {"learning_rate": [1e-7, 1e-8]}, "settings": SMALL_NETWORK}
    on_ray = nextstop.tune("gru", town, workers=1, **options)
    here = nextstop.tune("gru", town, workers=0, **options)
    assert [trial.status for trial in on_ray.trials] == ["finished", "pruned", "pruned"]
    for there, expected in zip(on_ray.trials, here.trials, strict=True):
        assert there.errors == pytest.approx(expected.errors, rel=1e-4)
        assert there.scores == pytest.approx(expected.scores, rel=1e-3)
    assert held_groups() == before


@pytest.mark.cluster
def test_a_time_budget_ends_a_trial_that_never_would(search_on_ray):
    before = held_groups()
    log = TrialLog(search_of("similarity"), None, None, deadline=time.monotonic() + 4)
    search_on_ray(log, objective_of(log.search, lambda _: time.sleep(600)), at_once=1)
    assert log.seconds_left <= 0
    assert not log.search.trials
    assert held_groups() == before


@pytest.mark.cluster
def test_ctrl_c_leaves_nothing_held(city_files):
    before, over = held_groups(), threading.Event()

    def interrupt():
        while not over.wait(0.2):
            if len(held_groups("CREATED") - before) == 2:
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    threading.Thread(target=interrupt, daemon=True).start()
    endless = {"epochs": 10**6, "patience": 10**6}
    try:
        with pytest.raises(KeyboardInterrupt):
            nextstop.tune("adversarial", city_files / "data.csv.gz", settings=endless, workers=2)
    finally:
        over.set()
    assert held_groups() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 3}, "cannot place 3 worker"), ({"gpu": True}, "Leave out --gpu")],
)
def test_a_plan_that_cannot_be_placed_fails_before_the_data_is_read(options, message):
    if options.get("gpu") and ray.cluster_resources().get("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match=message):
        nextstop.tune("gru", "no-such-file.csv", **options)
