import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from journeys import at, table, town, trace

from nextstop.data.spatial.distances import haversine_km
from nextstop.data.synthetic.metro import synthesize_transit
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.data.trips.trips import TripLayout, weekday
from nextstop.errors import InputError

STATIONS = table("station,lat,lng", [(name, *at(3 * km, 0)) for km, name in enumerate("ABCD")])
RIDES = """card_id,start_time,end_time,origin,destination,fare
7,2024-01-01 08:00,2024-01-01 08:40,A,B,2.5
7,2024-01-01 18:00,2024-01-01 18:45,B,A,2.5
8,2024-01-01 09:00,2024-01-01 09:30,C,A,3
"""


def options(**given):
    return TripOptions.parse(given)


def minutes(trips):
    since = (trips.points.arrival % 86_400 // 60).tolist()
    return [since[first:stop] for first, stop in zip(trips.first, trips.last + 1, strict=True)]


def stops(trips):
    names = trips.places.ids.take(trips.points.place).to_pylist()
    return [
        ">".join(names[first : last + 1])
        for first, last in zip(trips.first, trips.last, strict=True)
    ]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "rows.csv").write_text(text)
        return tmp_path / "rows.csv"

    return save


def test_a_trip_ends_on_reaching_a_stay_and_the_next_begins_on_leaving_it():
    points = [
        (0, 0, 0),
        (5, 1, 0),
        (10, 2, 0),
        (20, 2.05, 0),
        (35, 2, 0.05),
        (40, 3, 0),
        (45, 4, 0),
    ]
    assert minutes(read_trips(trace(points))) == [[0, 5, 10], [35, 40, 45]]
    assert len(minutes(read_trips(trace(points), options(stay_minutes=30)))) == 1


def test_a_gap_ends_a_trip_and_jitter_is_no_trip():
    points = [(0, 0, 0), (5, 1, 0), (30, 2, 0), (35, 3, 0), (90, 5, 0), (95, 5.05, 0)]
    assert minutes(read_trips(trace(points))) == [[0, 5], [30, 35]]
    assert minutes(read_trips(trace(points), options(gap_minutes=30))) == [[0, 5, 30, 35]]


def test_someone_who_has_not_set_out_yet_is_a_prefix_of_one_point():
    waiting = trace([(minute, 0, 0) for minute in range(0, 60, 10)])
    assert minutes(read_prefixes(waiting, read_trips(town(1, 1)))) == [[50]]


def test_order_and_repeats_of_rows_change_nothing():
    clean = town(3, 3)
    rows = np.random.default_rng(0).permutation(np.r_[: len(clean), :40])
    one, other = read_trips(clean), read_trips(clean.take(rows))
    assert one.sha256() == other.sha256()
    assert one.ids.to_pylist() == ["00", "01", "02"]
    assert np.array_equal(one.points.lat, clean["lat"])


def test_a_place_is_the_same_whatever_else_the_file_holds():
    everyone = town(3, 3)
    alone = everyone.filter(pc.field("uid") == "02")
    assert stops(read_trips(alone)) == stops(read_trips(everyone))[-6:]


def test_bad_points_are_dropped_and_counted(saved, caplog):
    text = "uid,trip,datetime,lat,lng\n" + "".join(
        f"1,1,{when},{lat},{lng}\n"
        for when, lat, lng in [
            ("2024-01-01 08:00", 47.1, 8.1),
            ("1970-01-01 00:00", 47.2, 8.2),
            ("2024-01-01 08:05", 0, 0),
            ("2024-01-01 08:10", 47.3, 8.3),
        ]
    )
    with caplog.at_level(logging.INFO, "nextstop"):
        assert read_trips(saved(text)).points.lat.tolist() == [47.1, 47.3]
    assert "line 3" in caplog.text
    assert "line 4" in caplog.text


def test_utc_times_get_their_positions_zone_unless_a_fitted_model_remembers_one(saved):
    file = saved(
        "uid,trip,datetime,lat,lng\n1,1,2024-07-01T06:00Z,47,8\n1,1,2024-07-01T06:30Z,47.1,8\n"
    )
    assert read_trips(file).points.local_arrival[0] % 86_400 == 8 * 3600
    trips = read_trips(file, fitted=TripLayout(timezone="Asia/Tokyo"))
    assert trips.points.local_arrival[0] % 86_400 == 15 * 3600
    with pytest.raises(InputError, match="fitted on cells of 500 m"):
        read_trips(file, options(cell_meters=250), TripLayout())


def test_departures_and_named_context_columns_are_kept(saved):
    file = saved(
        "uid,trip,arrival,departure,place,rain,fare\n"
        "1,1,2024-01-01 08:00,2024-01-01 08:03,A,0.5,9\n"
        "1,1,2024-01-01 08:20,,B,,9\n"
    )
    points = read_trips(file, options(places=STATIONS, context="rain")).points
    assert (points.departure - points.arrival).tolist() == [180, 0]
    assert points.context.names == ("rain",)
    np.testing.assert_equal(points.context.values, [[0.5], [np.nan]])


def test_rides_become_trips_and_a_prefix_never_reads_its_destination(saved):
    history = read_trips(saved(RIDES), options(places=STATIONS))
    assert stops(history) == ["A>B", "B>A", "C>A"]
    assert minutes(history)[0] == [480, 520]
    assert history.trip_ids.to_pylist() == [1, 2, 1]
    assert (history.points.lat[1], history.points.lng[1]) == at(3, 0)
    assert stops(read_prefixes(saved(RIDES), history)) == ["A", "B", "C"]


def test_rides_may_have_coordinates_and_end_after_midnight(saved):
    file = saved(
        "uid,date,start_time,end_time,start_lat,start_lng,end_lat,end_lng\n"
        "1,2024-01-01,23:50,00:20,47.1,8.1,47.2,8.2\n"
    )
    trips = read_trips(file)
    assert trips.points.lng.tolist() == [8.1, 8.2]
    assert trips.ended - trips.began == 1800


def test_taps_pair_up_with_or_without_their_direction():
    taps, stations = synthesize_transit(users=10)
    found, guessed = (read_trips(t, options(places=stations)) for t in (taps, taps.drop(["tap"])))
    names = taps["place"].to_pylist()
    assert (
        stops(found)
        == stops(guessed)
        == list(map(">".join, zip(names[::2], names[1::2], strict=False)))
    )


def test_a_tap_without_its_partner_is_no_trip(saved):
    taps = zip("ABCDAB", ["in", "in", "out", "out", "IN", "OUT"], strict=True)
    rows = [f"1,2024-01-01 08:{10 + n},{place},{tap}" for n, (place, tap) in enumerate(taps)]
    file = saved("\n".join(["card,time,station,direction", *rows]))
    assert stops(read_trips(file, options(places=STATIONS))) == ["B>C", "A>B"]


def test_an_unlisted_station_is_an_error_in_the_history_and_a_warning_in_prefixes(saved, caplog):
    history, strange = (
        read_trips(saved(RIDES), options(places=STATIONS)),
        RIDES.replace("C,A", "Z,A"),
    )
    with pytest.raises(InputError, match=r"line 4: no coordinates for Z\. Add them to --places"):
        read_trips(saved(strange), options(places=STATIONS))
    with pytest.raises(InputError, match="Give a table place,lat,lng as --places"):
        read_trips(saved(RIDES))
    assert stops(read_prefixes(saved(strange), history))[-1] == "Z"
    assert "no coordinates for Z" in caplog.text


def test_trip_ids_that_start_again_each_day_are_refused():
    rows = town(1, 4)
    daily = rows.set_column(1, "trip", pa.array(rows["trip"].to_numpy() % 2))
    with pytest.raises(InputError, match="Are trip ids used again"):
        read_trips(daily)


def test_challenge_records_yield_trips_between_cells_with_their_points_of_interest():
    cells = [(10, 1, 1), (11, 1, 1), (12, 3, 1), (13, 5, 1), (14, 5, 1), (30, 5, 1), (31, 1, 1)]
    records = table("uid,d,t,x,y", [*((1, 0, *cell) for cell in cells), (1, 1, 0, 999, 999)])
    poi = table("x,y,category,POI_count", [(5, 1, 7, 2), (5, 1, 9, 1), (1, 1, 7, 4), (8, 8, 7, 1)])
    trips = read_trips(records, options(place_features=poi))
    assert stops(trips) == ["1_1>3_1>5_1", "5_1>1_1"]
    lat, lng = trips.points.lat, trips.points.lng
    assert haversine_km(lat[0], lng[0], lat[2], lng[2]) == pytest.approx(2.0)
    assert trips.places.features.names == ("category_7", "category_9")
    assert trips.places.features.values[trips.points.place[:3]].tolist() == [[4, 0], [0, 0], [2, 1]]


def test_a_category_is_one_feature_however_its_accents_and_header_are_stored():
    records = table("uid,d,t,x,y", [(1, 0, 10, 1, 1), (1, 0, 11, 5, 1)])
    poi = table("x,y,Category", [(5, 1, "caf\u00e9"), (5, 1, "cafe\u0301"), (1, 1, "caf\u00e9")])
    trips = read_trips(records, options(place_features=poi))
    assert trips.places.features.names == ("category_caf\u00e9",)
    assert trips.places.features.values[trips.points.place].tolist() == [[1], [2]]


def test_features_are_found_by_name_or_summed_around_a_station(saved):
    def features(rows):
        return read_trips(
            saved(RIDES), options(places=STATIONS, place_features=rows)
        ).places.features

    named = features(table("station,title,exits", [("B", "Bay", 4), ("A", "Arch", 2)]))
    assert named.names == ("exits",)
    np.testing.assert_equal(named.values[:, 0], [2, 4, np.nan, np.nan])
    shops = table("lat,lng,category", [(*at(km, 0), "shop") for km in (0.1, -0.4, 1.0, 3.2)])
    assert features(shops).values[:, 0].tolist() == [2, 1, 0, 0]


def test_the_synthetic_metro_has_the_papers_size_and_commuters():
    taps, stations = synthesize_transit()
    assert (len(taps), len(pc.unique(taps["uid"]))) == (725_251, 2013)
    trips = read_trips(taps, options(places=stations))
    by_hour = np.bincount(trips.began[weekday(trips.began) < 5] % 86_400 // 3600)
    assert by_hour[8] > 3 * by_hour[13] < by_hour[17]
    assert 180 < (trips.ended - trips.began).min() < (trips.ended - trips.began).max() < 7200


def test_trip_numbers_in_a_challenge_table_are_not_silently_ignored():
    with pytest.raises(InputError, match="--columns trip="):
        read_trips(table("uid,trip,d,t,x,y", [(1, 7, 0, 10, 1, 1), (1, 7, 0, 11, 3, 1)]))


def test_rides_that_lack_their_origin_are_told_so(saved):
    with pytest.raises(InputError, match="no column for origin"):
        read_trips(saved(RIDES.replace("origin", "gate")), options(places=STATIONS))


def test_features_that_miss_every_place_are_an_error_only_in_the_history():
    far = options(place_features=table("lat,lng,category", [(*at(90, 90), "shop")]))
    with pytest.raises(InputError, match="no row is at a place"):
        read_trips(town(1, 1), far)
    assert not read_prefixes(town(1, 1), read_trips(town(1, 1)), far).places.features.values.any()


def test_a_gtfs_table_of_stops_locates_stations(saved, tmp_path):
    rows = [f"{name},Stop {name},47.{n},8.5" for n, name in enumerate("ABC", 1)]
    (tmp_path / "stops.txt").write_text("\n".join(["stop_id,stop_name,stop_lat,stop_lon", *rows]))
    trips = read_trips(saved(RIDES), options(places=tmp_path / "stops.txt"))
    assert trips.points.lat[:2].tolist() == [47.1, 47.2]
