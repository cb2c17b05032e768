"""Synthetic cities in the challenge format, calibrated to the GISCup 2025 data's statistics.

Each person has a home, most have a workplace, and outings return to known places or explore new
ones. A day is a timeline of stays joined by straight journeys, and a phone records it patchily.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float64s, Int16s, Int64s, offsets_of
from nextstop.compiled import kernel
from nextstop.data.grid import Grid
from nextstop.data.questions import MAX_HIDDEN_USERS
from nextstop.data.seeding import user_seeds
from nextstop.data.trajectories import Records, Trajectories
from nextstop.errors import InputError

GRID = Grid()
SIDE, SLOTS = GRID.width, GRID.slots_per_day
USERS_PER_PART = 2000
HOLIDAYS = (9, 30, 38, 51, 66)
CELLS_PER_HOUR = 40.0
HOME, WORK = 0, 1


class CityParameters(NamedTuple):
    """The parameters that all people of a city share."""

    centres: Float64s
    """x, y and weight of each district. Shape (n_centres, 3)."""
    recording: Float64s
    """The chance that a slot is recorded, on a working day and a day off. Shape (2, SLOTS)."""
    day_off: Int64s
    """1 on days off, for each day from 0."""


class PersonParameters(NamedTuple):
    commutes: bool
    leaves_hour: float
    returns_hour: float
    exploration: float
    """The chance that an outing goes somewhere new."""
    activity: float
    """How often the phone records, relative to the city's mean."""
    missing_day_rate: float
    """The chance that a whole day goes unrecorded."""
    noise_rate: float
    """The chance that a record lands in a cell next to the true one."""


def synthesize(
    users: int, masked_users: int | None = None, seed: int = 0, days: int = 75
) -> tuple[Records, Trajectories]:
    """Generate a whole city in memory, by joining the parts of `synthesize_parts`."""
    parts = synthesize_parts(users, count_masked(users, masked_users), seed, days, last=users)
    records, truths = zip(*parts, strict=True)
    return Records.concatenate(records), Trajectories.concatenate(truths)


def count_masked(users: int, asked: int | None) -> int:
    """How many users to mask: by default a fifth, and at most as many as the challenge masks."""
    masked = min(MAX_HIDDEN_USERS, math.ceil(users / 5)) if asked is None else asked
    if not 0 <= masked <= users or users < 1:
        raise InputError(
            f"cannot mask {masked} of {users} users. --users must be at least 1, "
            "and --masked-users at most that."
        )
    return masked


def synthesize_parts(
    users: int, masked_users: int, seed: int, days: int, last: int
) -> Iterator[tuple[Records, Trajectories]]:
    """Generate the `last` of users 1 to `users` in parts, each with every row's true cell.

    Days run from 1 to `days`, and the last fifth of them is masked for the last `masked_users`.
    """
    city = _draw_city(seed, days)
    for first in range(users - last + 1, users + 1, USERS_PER_PART) or [users + 1]:
        uids = np.arange(first, min(first + USERS_PER_PART, users + 1))
        ids = pa.array(uids)
        counts, rows = _simulate(city, user_seeds(ids, seed).astype(np.int64))
        truth = Trajectories(GRID, ids, offsets_of(counts), *rows)
        hidden = np.repeat(uids > users - masked_users, counts) & (truth.day > days - days // 5)
        yield Records.of(truth, hidden), truth


def _draw_city(seed: int, days: int) -> CityParameters:
    random = np.random.default_rng(abs(seed))
    positions = np.clip(random.normal(SIDE / 2, SIDE / 6, (16, 2)), 15, SIDE - 15)
    positions[0] = SIDE / 2
    hour = (np.arange(SLOTS) + 0.5) * GRID.slot_hours

    def bump(peak: float, width: float) -> Float64s:
        return np.exp(-0.5 * ((hour - peak) / width) ** 2)

    def awake(rises: float) -> Float64s:
        share: Float64s = 1 / (1 + np.exp(1.8 * (rises - hour))) / (1 + np.exp(hour - 22.8))
        return share

    working = 0.026 + 0.225 * awake(5.7) + 0.1 * bump(8, 0.7) + 0.08 * bump(17.2, 1.0)
    off = 0.026 + 0.225 * awake(8.0)
    day = np.arange(days + 1)
    day_off = (day % 7 < 2) | np.isin(day, HOLIDAYS)
    centres = np.column_stack([positions, 1 / np.arange(1, len(positions) + 1)])
    return CityParameters(centres, np.stack([working, off]), day_off.astype(np.int64))


@kernel
def _normal(mean: float, spread: float) -> float:
    return np.random.normal(mean, spread)


@kernel
def _draw(weights: Float64s, first: int, stop: int) -> int:
    """Sample an index from `first` up to `stop`, in proportion to its weight."""
    left = np.random.random() * weights[first:stop].sum()
    for index in range(first, stop - 1):
        left -= weights[index]
        if left < 0:
            return index
    return stop - 1


@kernel
def _draw_place(places: Float64s, place: int, x: float, y: float, spread: float) -> None:
    places[0, place] = round(min(max(_normal(x, spread), 1), SIDE))
    places[1, place] = round(min(max(_normal(y, spread), 1), SIDE))
    places[2, place] = 1.0


@kernel
def _draw_person(centres: Float64s, places: Float64s) -> PersonParameters:
    """Draw a person, and write their home and workplace into `places`: x, y and visits."""
    attraction = np.empty(len(centres))
    for centre in range(len(attraction)):
        attraction[centre] = centres[centre, 2]
    district = _draw(attraction, 0, len(attraction))
    _draw_place(places, HOME, centres[district, 0], centres[district, 1], 13.0)
    for centre in range(len(attraction)):
        away = math.hypot(
            centres[centre, 0] - places[0, HOME], centres[centre, 1] - places[1, HOME]
        )
        attraction[centre] *= math.exp(-away / 20)
    district = _draw(attraction, 0, len(attraction))
    _draw_place(places, WORK, centres[district, 0], centres[district, 1], 5.0)
    leaves = _normal(7.4, 0.8)
    return PersonParameters(
        np.random.random() < 0.72,
        leaves,
        leaves + _normal(10.0, 1.2),
        0.06 + 0.2 * np.random.random(),
        math.exp(_normal(-0.06, 0.35)),
        0.32 * np.random.random() ** 2,
        0.1 + 0.4 * np.random.random(),
    )


@kernel
def _choose_outing(person: PersonParameters, places: Float64s, known: int) -> int:
    """Sample a known place in proportion to its visits, or create place number `known`."""
    if known > WORK + 1 and np.random.random() > person.exploration:
        place = _draw(places[2], WORK + 1, known)
        places[2, place] += 1
        return place
    near = WORK if np.random.random() < 0.3 else HOME
    _draw_place(places, known, places[0, near], places[1, near], math.exp(_normal(2.0, 1.0)))
    return known


@kernel
def _add_journey(timeline: Float64s, size: int, hour: float, places: Float64s, place: int) -> int:
    """Add leaving at `hour` and arriving at `place` to a timeline of hour, x and y."""
    x, y = timeline[size - 1, 1], timeline[size - 1, 2]
    hour = max(hour, timeline[size - 1, 0])
    travel = 0.2 + math.hypot(places[0, place] - x, places[1, place] - y) / CELLS_PER_HOUR
    timeline[size, 0], timeline[size, 1], timeline[size, 2] = hour, x, y
    timeline[size + 1, 0] = hour + travel
    timeline[size + 1, 1], timeline[size + 1, 2] = places[0, place], places[1, place]
    return size + 2


@kernel
def _plan_day(
    person: PersonParameters, day_off: int, places: Float64s, known: int, timeline: Float64s
) -> tuple[int, int]:
    """Fill `timeline`. Returns its length, and how many places the person now knows."""
    timeline[0, 0], timeline[0, 1], timeline[0, 2] = 0.0, places[0, HOME], places[1, HOME]
    size = 1
    if person.commutes and np.random.random() < (0.08 if day_off else 0.92):
        size = _add_journey(timeline, size, _normal(person.leaves_hour, 0.3), places, WORK)
        hour, outings = _normal(person.returns_hour, 0.8), int(np.random.random() * 2.2)
    else:
        hour, outings = _normal(10.0, 1.5), int(0.85 + np.random.random() * 4)
    for _ in range(outings):
        place = _choose_outing(person, places, known)
        known = max(known, place + 1)
        size = _add_journey(timeline, size, hour, places, place)
        hour = timeline[size - 1, 0] + math.exp(_normal(0.3, 0.6))
    return _add_journey(timeline, size, hour, places, HOME), known


@kernel
def _observe(coordinate: float, noise_rate: float) -> int:
    if np.random.random() < noise_rate:
        coordinate += _normal(0.0, 1.0)
    return min(max(round(coordinate), 1), SIDE)


@kernel
def _record_day(
    person: PersonParameters,
    chance: Float64s,
    timeline: Float64s,
    day: int,
    rows: Int16s,
    count: int,
) -> int:
    """Add the day's records to `rows`: day, slot, x and y. Returns their new count."""
    leg, last = 0, len(timeline) - 1
    for slot in range(SLOTS):
        hour = (slot + np.random.random()) * 24 / SLOTS
        while leg < last and timeline[leg + 1, 0] <= hour:
            leg += 1
        moving = leg % 2 == 1
        # Phones record far more often on the move.
        if np.random.random() < chance[slot] * person.activity * (2.0 if moving else 0.82):
            x, y = timeline[leg, 1], timeline[leg, 2]
            if moving:
                done = (hour - timeline[leg, 0]) / (timeline[leg + 1, 0] - timeline[leg, 0])
                done = round(done * 6) / 6
                x, y = x + done * (timeline[leg + 1, 1] - x), y + done * (timeline[leg + 1, 2] - y)
            rows[0, count], rows[1, count] = day, slot
            rows[2, count] = _observe(x, person.noise_rate)
            rows[3, count] = _observe(y, person.noise_rate)
            count += 1
    return count


@kernel
def _simulate(city: CityParameters, seeds: Int64s) -> tuple[Int64s, Int16s]:
    """Return each user's number of records, and their day, slot, x and y. Shape (4, n_rows)."""
    days = len(city.day_off)
    counts = np.empty(len(seeds), np.int64)
    rows = np.empty((4, len(seeds) * days * SLOTS), np.int16)
    places, timeline = np.empty((3, 2 + 4 * days)), np.empty((16, 3))
    count = 0
    for user in range(len(seeds)):
        np.random.seed(seeds[user])
        person, known, before = _draw_person(city.centres, places), WORK + 1, count
        for day in range(1, days):
            size, known = _plan_day(person, city.day_off[day], places, known, timeline)
            if np.random.random() >= person.missing_day_rate:
                chance = city.recording[city.day_off[day]]
                count = _record_day(person, chance, timeline[:size], day, rows, count)
        counts[user] = count - before
    return counts, rows[:, :count]
