import math

import numpy as np
import pytest
from cities import records_of

from nextstop.data.questions import masked_task, training_task
from nextstop.data.synthetic.city import synthesize
from nextstop.data.trajectories import Records
from nextstop.models.ranking.candidates import probabilities
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine import RoutineSettings
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.day_similarity import DaySimilarity
from nextstop.models.routine.days import sample_days
from nextstop.models.routine.episodes import Episode, UserTimeline, asked_episodes
from nextstop.models.routine.examples import count_rows, draw_examples
from nextstop.models.routine.population import CityStatistics, PopulationFeatures
from nextstop.models.routine.rhythm import rhythm_codes, window_distances
from nextstop.models.routine.views import UNTIMED_VIEWS, weigh_visits

SETTINGS = RoutineSettings(training_rows=6000)


@pytest.fixture(scope="module")
def task(city):
    return masked_task(city[0])


def candidates_of(task, timed=True):
    user = int(task.users[0])
    (episode,) = asked_episodes(UserTimeline.of(task, user, task.slots(task.users[:1])))
    population = PopulationFeatures.of(
        task, CityStatistics.of(task, searchable=False), episode, SETTINGS
    )
    return SlotCandidates.of(episode, population, 24, timed)


def test_views_equal_a_plain_sum_over_records(task):
    places = candidates_of(task, timed=False).places
    episode, line = places.episode, places.episode.timeline
    similarity = DaySimilarity.of(episode, timed=False)
    weights, seen_days = weigh_visits(places, similarity, timed=False), episode.seen_days.tolist()
    for i in (0, len(episode.asked) - 1):
        row, expected = episode.asked[i], np.zeros(weights.shape[1:])
        for seen in episode.seen:
            place = places.cells.tolist().index([line.x[seen], line.y[seen]])
            apart, day = abs(line.slot[row] - line.slot[seen]), seen_days.index(line.day[seen])
            for lane, view in enumerate(UNTIMED_VIEWS):
                expected[place, lane] += math.exp(
                    -view.clock * (min(apart, 48 - apart) / 2) ** 0.7
                    - view.day_type * (line.day_off[row] != line.day_off[seen])
                    - view.weekday * ((line.day[row] - line.day[seen]) % 7 != 0)
                    - view.age * math.sqrt(len(seen_days) - 1 - day)
                    - view.whole_day * similarity.dissimilarity[episode.asked_day[i], day]
                )
        assert weights[i] == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_window_codes_tell_the_gaps_and_the_slots_that_differ():
    slots = [0, 1, 3, 10, 11, 13, 40]
    task = masked_task(records_of([(1, 0, t, 5, 5) for t in slots] + [(1, 9, 0, 999, 999)]))
    before, after = rhythm_codes(UserTimeline.of(task, 0, None)).T[:2]
    gap, differing = window_distances()
    assert before[2] == before[5]
    assert gap[before[1], before[2]] == pytest.approx(math.log(2))
    assert differing[before[1], before[2]] == 3
    assert after[0] == after[3]
    assert len({after[2], after[4], after[5]}) == 3


def test_without_a_day_ranker_samples_follow_each_slots_probabilities(task):
    candidates = candidates_of(task)
    prior = candidates.lists.prior
    samples = sample_days(candidates, prior, Ranker(), 200, np.random.default_rng(0))
    place, probability = candidates.likeliest(probabilities(prior), 3)
    assert (samples[:, None] == place[:, :, None]).mean(axis=2) == pytest.approx(
        probability, abs=0.011
    )


def test_examples_keep_to_the_budget_and_never_show_what_they_ask(task):
    examples = draw_examples([task], SETTINGS, seed=0)
    assert 5000 <= count_rows(examples) <= 6320
    assert len({example.episode.timeline.user for example in examples}) == 40
    for episode, _ in examples:
        assert not set(episode.seen) & set(episode.asked)
        assert episode.timeline.x[np.append(episode.seen, episode.asked)].all()


def test_an_examples_features_do_not_depend_on_its_answers():
    truth = synthesize(8, seed=3, days=12)[1]
    asked = (truth.user_of_rows() == 0) & (truth.day >= 9)
    seen = np.flatnonzero((truth.user_of_rows() == 0) & ~asked)[-20:]
    found = []
    # The second time, every answer is a cell that is a candidate.
    for x, y in ((truth.x, truth.y), (truth.x[seen[-1]], truth.y[seen[-1]])):
        moved = truth.located(np.where(asked, x, truth.x), np.where(asked, y, truth.y))
        task = training_task(Records.of(moved))
        episode = Episode(UserTimeline.of(task, 0, None), seen, np.flatnonzero(asked))
        population = PopulationFeatures.of(
            task, CityStatistics.of(task, searchable=True), episode, SETTINGS
        )
        found.append(SlotCandidates.of(episode, population, 24, timed=True).lists)
    assert all(map(np.array_equal, *found, strict=False))
