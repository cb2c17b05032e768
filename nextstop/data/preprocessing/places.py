"""Group each user's stays into places, and tell which place was home or work at the time.

No rule here knows the weekend or office hours, so they hold in any country and for night shifts.
"""

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float64s, Int64s, group_of_rows, offsets_of
from nextstop.compiled import kernel
from nextstop.data.preprocessing.fixes import HOUR
from nextstop.data.preprocessing.stays import Stays, pull
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.nearness import is_within, km_apart

NIGHT_SECONDS = 3.5 * HOUR
"""A stay that includes this time of day is overnight."""
SLEEP_SECONDS = 5 * HOUR
"""A day's home has this much of the day and its night,"""
ALL_DAY_SECONDS = 14 * HOUR
"""or this much of the day, as a night worker's has."""
MIN_SHIFT_SECONDS = 4 * HOUR
MAX_NIGHT_SHIFT_SECONDS = 13 * HOUR
MAX_STAY_DAYS = 31
"""Only so many days of one stay count, since an open end may be written as the year 9999."""
MIN_DAYS = 3
"""A place must win this many days to have a role,"""
MIN_HOME_SHARE, MIN_WORK_SHARE = 0.1, 0.3
"""and this share of the days from its first to its last,"""
MARGIN_DAYS = 10
"""with this many added if the user has them, so that a three-day conference is no job."""
MOVE_DAYS = 4.5
"""A place takes over a role by winning more days than this,"""
ABSENCE_DAYS = 20.0
"""or than this, if the old place wins a day again later."""


def stay_table(stays: Stays, meters: float) -> pa.Table:
    """`uid,start,end,lat,lng,place,role`. A place takes in the stays within `meters` of it."""
    offsets = offsets_of(np.bincount(stays.user, minlength=len(stays.ids)))
    seconds = np.maximum(stays.end - stays.start, 0)
    place = _places(offsets, stays.lat, stays.lng, seconds, meters / 1000)
    is_home, is_work = _roles(stays, seconds, place)
    role = pa.array(is_work.astype(np.int8), mask=~(is_home | is_work))
    return pa.table(
        {
            "uid": stays.ids.take(stays.user),
            "start": stays.start.astype("datetime64[s]"),
            "end": stays.end.astype("datetime64[s]"),
            "lat": stays.lat,
            "lng": stays.lng,
            "place": place,
            "role": pa.array(["home", "work"]).take(role),
        }
    )


@kernel
def _places(offsets: Int64s, lat: Float64s, lng: Float64s, seconds: Int64s, km: float) -> Int64s:
    """Each stay's place, numbered from 1 for each user in the order of first visits.

    Longest first, each stay joins the nearest place within `km` or founds one. Distances are to a
    place's centre, so a street of shops does not chain into one place.
    """
    place, centres = np.zeros(len(lat), np.int64), np.zeros((len(lat), 3))
    for user in range(len(offsets) - 1):
        first, stop, count = offsets[user], offsets[user + 1], 0
        for stay in first + np.argsort(-seconds[first:stop], kind="mergesort"):
            nearest, least = count, km
            for other in range(count):
                if is_within(lat[stay], lng[stay], centres[other, 0], centres[other, 1], least):
                    nearest = other
                    least = km_apart(lat[stay], lng[stay], centres[other, 0], centres[other, 1])
            if nearest == count:
                centres[count], count = (lat[stay], lng[stay], 0.0), count + 1
            pull(centres[nearest], lat[stay], lng[stay], 1.0 + seconds[stay])
            place[stay] = nearest
        number, count = np.zeros(count, np.int64), 0
        for stay in range(first, stop):
            if not number[place[stay]]:
                number[place[stay]] = count = count + 1
            place[stay] = number[place[stay]]
    return place


def _roles(stays: Stays, seconds: Int64s, place: Int64s) -> tuple[Bools, Bools]:
    """Whether each stay was at home, and whether at work. Each day votes for a place as either."""
    # A piece is the part of a stay that falls on one date.
    first_date = stays.start // DAY_SECONDS
    dates = np.clip((stays.end - 1) // DAY_SECONDS - first_date + 1, 1, MAX_STAY_DAYS)
    pieces = offsets_of(dates)
    stay = group_of_rows(pieces)
    date = first_date[stay] + np.arange(len(stay)) - pieces[stay]
    since, until = (
        np.clip(time[stay] - date * DAY_SECONDS, 0, DAY_SECONDS)
        for time in (stays.start, stays.end)
    )
    at_night = (since <= NIGHT_SECONDS) & (until > NIGHT_SECONDS)
    keys = (stays.user[stay].astype(np.int64) << 32) + date - date.min(initial=0)
    days, day = np.unique(keys, return_inverse=True)
    offsets = offsets_of(np.bincount(days >> 32))
    first_day, last_day = day[pieces[:-1]], day[pieces[1:] - 1]

    def has_role(votes: Int64s, counted: Bools, share: float) -> Bools:
        holder = _holders(offsets, votes, counted, share)
        found: Bools = (holder[first_day] == place) | (holder[last_day] == place)
        return found

    needed = np.where(at_night, SLEEP_SECONDS, ALL_DAY_SECONDS)
    votes = _votes(len(days), day, place[stay], until - since, needed)
    is_home = has_role(votes, np.ones(len(days), np.bool_), MIN_HOME_SHARE)

    # A night shift differs from a night at a friend's in the sleep at home that follows it.
    sleeps = is_home & (seconds >= SLEEP_SECONDS)
    sleeps_next = np.append(sleeps[1:] & (first_day[1:] == last_day[:-1]), False)[: len(place)]
    is_overnight = np.bincount(stay, at_night) > 0
    may_be_shift = ~is_overnight | (sleeps_next & (seconds <= MAX_NIGHT_SHIFT_SECONDS))
    seen_at_home = np.bincount(day, is_home[stay]) > 0
    worked = seconds * (~is_home & may_be_shift & seen_at_home[first_day])
    votes = _votes(len(days), first_day, place, worked, np.full(len(place), MIN_SHIFT_SECONDS))
    return is_home, has_role(votes, seen_at_home, MIN_WORK_SHARE) & ~is_home


def _votes(n_days: int, day: Int64s, place: Int64s, seconds: Int64s, needed: Float64s) -> Int64s:
    """The place with the most seconds of each day, or 0. Shape (n_days,).

    A place competes if its total for the day reaches what one of its rows has as `needed`.
    """
    pairs, pair = np.unique(day << 32 | place, return_inverse=True)
    total = np.bincount(pair, seconds)
    competing = np.unique(pair[total[pair] >= needed])
    ranked = pairs[competing[np.argsort(-total[competing], kind="stable")]]
    won, best = np.unique(ranked >> 32, return_index=True)
    votes = np.zeros(n_days, np.int64)
    votes[won] = ranked[best] & 0xFFFFFFFF
    return votes


@kernel
def _holders(offsets: Int64s, votes: Int64s, counted: Bools, share: float) -> Int64s:
    """The place that has a role on each day, or 0 where the votes are too few to say."""
    holders = np.zeros(len(votes), np.int64)
    for user in range(len(offsets) - 1):
        own = slice(offsets[user], offsets[user + 1])
        if not votes[own].any():
            continue
        holder, first = _steadiest(votes[own]), 0
        for stop in range(1, len(holder) + 1):
            if stop == len(holder) or holder[stop] != holder[first]:
                won = first + np.flatnonzero(votes[own][first:stop] == holder[first])
                if len(won) >= MIN_DAYS:
                    span = counted[own][won[0] : won[-1] + 1].sum()
                    period = min(span + MARGIN_DAYS, counted[own].sum())
                    holders[own][first:stop] = holder[first] * (len(won) >= share * period)
                first = stop
    return holders


@kernel
def _steadiest(votes: Int64s) -> Int64s:
    """The place for each day that agrees with most votes, less a cost for each change (Viterbi)."""
    places = np.unique(votes[votes > 0])
    to_come = np.bincount(votes)[places]
    score, left = np.zeros(len(places)), np.zeros(len(votes), np.int64)
    is_entered = np.zeros((len(votes), len(places)), np.bool_)
    for day, vote in enumerate(votes):
        leaving = score - np.where(to_come > 0, ABSENCE_DAYS, MOVE_DAYS)
        left[day] = leaving.argmax()
        is_entered[day] = score < leaving[left[day]]
        score = np.maximum(score, leaving[left[day]]) + (places == vote)
        to_come -= places == vote
    holder, state = np.zeros_like(votes), score.argmax()
    for day in range(len(votes) - 1, -1, -1):
        holder[day] = places[state]
        state = left[day] if is_entered[day, state] else state
    return holder
