import pickle
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from commuters import DAY, HOUR, MONDAY, commutes, drive, trips_of

from nextstop.data.spatial.distances import KM_PER_DEGREE, haversine_km
from nextstop.data.trips.places import Features
from nextstop.data.trips.prefixes import cut_prefixes, split_in_time
from nextstop.errors import InputError
from nextstop.metrics.destinations import score_trips
from nextstop.models import registry
from nextstop.models.mtsa_sc import MtsaScSettings
from nextstop.models.mtsa_sc.batches import VISIT_COLUMNS
from nextstop.models.settings import Span

NETWORKS = ["mtsa-sc", "gru", "transformer"]
SMALL = {"width": 16, "history_trips": 4, "epochs": 8, "batch_size": 32, "learning_rate": 0.02}
TOWN = trips_of(commutes())
SPLIT = split_in_time(TOWN, validation=0, test=0.2)
HISTORY, LATER = TOWN.take(SPLIT.train), TOWN.take(SPLIT.test)
NEXT_YEAR = MONDAY + 364 * DAY + 8 * HOUR


@cache
def trained(name, **settings):
    model = registry.create(name, SMALL | settings)
    model.fit(HISTORY)
    return model


def answers(model, prefixes, history=HISTORY):
    return model.predict(model.prepare(history), prefixes).table(prefixes).to_pylist()


def learner_and_batch(name, **settings):
    (unit,) = registry.create(name, SMALL | settings).training_units(HISTORY)
    arrays = unit.training.batch(np.arange(0, 160, 8), np.random.default_rng(0))
    torch.manual_seed(0)
    return unit.learner(), {name: torch.from_numpy(array) for name, array in arrays.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in NETWORKS), ("mtsa-sc", {"preset": "paper", "epochs": 40})],
)
def test_each_network_learns_where_commuters_go(name, settings):
    model = trained(name, **settings)
    ranked = model.predict(model.prepare(HISTORY), cut_prefixes(LATER, share=0.85))
    # The user's most frequent destination is right for half of the trips.
    assert score_trips(ranked, LATER).overall()["hit@1"] >= 0.85
    assert np.add.reduceat(ranked.probability, ranked.offsets[:-1]).max() <= 1 + 1e-9
    assert (np.diff(ranked.probability)[ranked.rank[1:] > 1] <= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_prefix_gets_the_same_answer_alone_as_in_a_file(name):
    model, prefixes = trained(name), cut_prefixes(LATER.take(np.arange(0, LATER.n_trips, 3)))
    alone = [answers(model, prefixes.take(np.array([trip]))) for trip in range(prefixes.n_trips)]
    assert answers(model, prefixes) == [row for rows in alone for row in rows]


@pytest.mark.parametrize("name", NETWORKS)
def test_neither_the_amount_nor_the_content_of_padding_changes_an_output(name):
    learner, batch = learner_and_batch(name, trip_points=40)
    network, real = learner.network.eval(), batch["real"]
    torch.nn.init.normal_(network.pointer.encoded.weight)
    assert not real[0, 1:].any()  # A first trip, with no history.
    padded = dict(batch, real=torch.nn.functional.pad(real, (0, 3)))
    for column in VISIT_COLUMNS:
        values = torch.cat([batch[column], batch[column][:, :, :3]], dim=2)
        if column != "blank":
            values[~padded["real"]] = 3
        padded[column] = values
    padded["blanks"] = batch["blanks"] + 3 * (batch["blanks"] // real.shape[2])
    torch.testing.assert_close(network(padded), network(batch), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_trips_that_end_after_a_prefix_began_change_no_answer(name):
    first_of_each = SPLIT.test[np.unique(TOWN.user[SPLIT.test], return_index=True)[1]]
    prefixes = cut_prefixes(TOWN.take(first_of_each))
    assert answers(trained(name), prefixes, TOWN) == answers(trained(name), prefixes, HISTORY)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_strangers_in_another_town_get_their_own_destinations(name):
    town = trips_of(commutes(users=2, days=8, east=900, name="stranger"))
    split = split_in_time(town, validation=0, test=0.2)
    model, later = trained(name), town.take(split.test)
    ranked = model.predict(model.prepare(town.take(split.train)), cut_prefixes(later, share=0.85))
    assert score_trips(ranked, later).overall()["hit@5"] == 1
    assert ranked.lng.min() * KM_PER_DEGREE > 890


@pytest.mark.slow
def test_one_point_from_a_new_user_gets_an_answer_here_and_far_away():
    points = {"here": (0, -3.25, 0.25), "off the roads": (0, -9.0, -9.0), "abroad": (0, 900, 900)}
    prefixes = trips_of([(user, NEXT_YEAR, [point]) for user, point in points.items()])
    rows = answers(trained("mtsa-sc"), prefixes)
    assert Counter(row["uid"] for row in rows) == {"here": 10, "off the roads": 10, "abroad": 1}
    (abroad,) = (row for row in rows if row["uid"] == "abroad")
    assert (abroad["lat"] * KM_PER_DEGREE, abroad["probability"]) == (pytest.approx(900), 0)


@pytest.mark.slow
def test_recovery_follows_the_road_round_a_corner():
    model = trained("mtsa-sc", epochs=40, patience=40, mask_share=0.4, recovery_weight=2, dropout=0)
    whole = drive((-3.25, 5.25), (0.25, 0.25), (8.25, -2.25))[:22]
    sparse, abroad = whole[:8] + whole[17:], [(m, 900 + m, 0) for m in (0, 1, 2, 9)]
    rows = [("u5", NEXT_YEAR + day * DAY, path) for day, path in enumerate([whole, sparse, abroad])]
    found = model.recover(model.prepare(HISTORY), trips_of(rows))
    assert found.offsets.tolist() == [0, 0, 9, 9]
    assert ((found.arrival - NEXT_YEAR - DAY) / 60).tolist() == list(range(8, 17))
    truth = np.array(whole)[8:17, :0:-1].T / KM_PER_DEGREE
    line = np.linspace(whole[7], whole[17], 11)[1:-1, :0:-1].T / KM_PER_DEGREE
    assert haversine_km(found.lat, found.lng, *truth).mean() < haversine_km(*line, *truth).mean()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings"), [("gru", {}), ("mtsa-sc", {"multi_task": False})])
def test_a_network_without_the_recovery_task_refuses_to_fill_gaps(name, settings):
    model = trained(name, epochs=1, **settings)
    with pytest.raises(InputError, match="does not fill gaps"):
        model.recover(model.prepare(HISTORY), cut_prefixes(LATER))


@pytest.mark.slow
def test_a_context_column_decides_what_nothing_else_can():
    rain = np.random.default_rng(0).integers(2, size=160)
    roads = [drive((0.25, 0.25), (3.25, 0.25), (3.25, north), step_km=1) for north in (-0.75, 1.25)]
    rows = [
        ("u", MONDAY + day * DAY, [(*point, 1000 + 50 * wet) for point in roads[wet]])
        for day, wet in enumerate(rain)
    ]
    history, later = trips_of(rows[:130], ["rain"]), trips_of(rows[130:], ["rain"])
    model = registry.create("mtsa-sc", SMALL | {"epochs": 15, "dropout": 0})
    model.fit(history)
    past, prefixes = model.prepare(history), cut_prefixes(later, share=0.5)
    assert score_trips(model.predict(past, prefixes), later).overall()["hit@1"] == 1
    dry = replace(prefixes.points, context=Features.none(len(prefixes.points)))
    model.predict(past, replace(prefixes, points=dry), tally=(tally := Counter()))
    assert tally["prefixes without the column rain, taken as its mean"] == 30


@pytest.mark.slow
def test_place_features_are_used_and_saved(tmp_path):
    def with_features(values):
        places = replace(HISTORY.places, features=Features(("shops",), values[:, None]))
        model = registry.create("mtsa-sc", SMALL | {"epochs": 1})
        model.fit(replace(HISTORY, points=replace(HISTORY.points, places=places)))
        return model

    shops = np.arange(len(HISTORY.places), dtype=float)
    shops[5] = np.nan
    model, prefixes = with_features(shops), cut_prefixes(LATER)
    model.save(tmp_path)
    assert answers(registry.load(tmp_path), prefixes) == answers(model, prefixes)
    assert answers(with_features(shops[::-1]), prefixes) != answers(model, prefixes)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_or_pickled_network_answers_alike(name, tmp_path):
    model, prefixes = trained(name), cut_prefixes(LATER)
    model.save(tmp_path)
    expected = answers(model, prefixes)
    assert answers(registry.load(tmp_path), prefixes) == expected
    assert answers(pickle.loads(pickle.dumps(model)), prefixes) == expected


@pytest.mark.parametrize(
    ("name", "settings", "terms"),
    [
        ("mtsa-sc", {}, {"spatial", "destination", "recovery"}),
        ("mtsa-sc", {"preset": "paper"}, {"spatial", "destination", "recovery"}),
        ("mtsa-sc", {"multi_task": False}, {"spatial", "destination"}),
        ("mtsa-sc", {"alignment": False, "mask_share": 0}, {"spatial", "destination", "recovery"}),
        ("mtsa-sc", {"spatial_weight": 0, "history_window": 2}, {"destination", "recovery"}),
        ("mtsa-sc", {"multi_task": False, "alignment": False}, {"spatial", "destination"}),
        ("gru", {}, {"destination"}),
        ("transformer", {"preset": "paper"}, {"destination", "recovery"}),
    ],
)
def test_the_loss_is_the_weighted_sum_of_its_terms_and_reaches_every_weight(name, settings, terms):
    learner, batch = learner_and_batch(name, **settings)
    losses = learner.losses(learner.modules, batch)
    total = losses.pop("network")
    assert losses.keys() == terms
    weights = {term: getattr(learner.settings, f"{term}_weight", 1) for term in terms}
    torch.testing.assert_close(total, sum(weights[term] * losses[term] for term in terms))
    total.backward()
    assert all(weight.grad.isfinite().all() for weight in learner.network.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"heads": 3}, "heads=3 must divide"),
        ({"width": 40}, "multiple of 16"),
        ({"spatial_weight": 0, "destination_weight": 0}, "cannot both be 0"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        MtsaScSettings.parse(settings)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_search_space_is_valid_and_holds_the_defaults(name):
    kind = registry.model_type(name).settings_type
    for setting, span in kind.search_space.items():
        default = getattr(kind(), setting)
        assert span.low <= default <= span.high if isinstance(span, Span) else default in span
        for value in (span.low, span.high) if isinstance(span, Span) else span:
            kind.parse({setting: value})


def test_an_untrained_network_says_how_to_train_it():
    with pytest.raises(InputError, match="nextstop train gru"):
        registry.create("gru").prepare(HISTORY)


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trained_on_a_gpu_answers_alike_there_and_on_a_cpu(name, tmp_path):
    model, prefixes = registry.create(name, SMALL), cut_prefixes(LATER, share=0.85)
    model.use_gpu()
    model.fit(HISTORY)
    model.save(tmp_path)
    past = model.prepare(HISTORY)
    on_gpu, on_cpu = (each.predict(past, prefixes) for each in (model, registry.load(tmp_path)))
    assert score_trips(on_gpu, LATER).overall()["hit@1"] >= 0.85
    assert on_gpu.place == on_cpu.place
    np.testing.assert_allclose(on_gpu.probability, on_cpu.probability, atol=1e-9)
