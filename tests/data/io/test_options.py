import pytest

from nextstop.data.io.options import ReadOptions
from nextstop.errors import InputError


def test_options_from_flags_survive_a_manifest():
    flags = {"timezone": "europe/zurich", "columns": "UID=who, time=seen at", "area": "47,8,48,9"}
    options = ReadOptions.parse(flags | {"cell_meters": "250", "encoding": None})
    assert options == ReadOptions(
        timezone="Europe/Zurich",
        columns={"uid": "who", "time": "seen at"},
        area=(47, 8, 48, 9),
        cell_meters=250,
    )
    assert ReadOptions.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("timezone", "Europe/Zurch", "--timezone Europe/Zurch: .* Did you mean Europe/Zurich"),
        ("columns", "who", "ROLE=NAME"),
        ("cell_meters", "0", "--cell-meters 0"),
        ("cell_meters", "nan", "--cell-meters nan"),
        ("slot_minutes", "7", "divide a day"),
        ("date_order", "dmy", "day-first"),
        ("area", "48,8,47,9", "SOUTH,WEST,NORTH,EAST"),
        ("area", "Zurich", "SOUTH,WEST,NORTH,EAST"),
        ("encoding", "klingon", "no such encoding"),
    ],
)
def test_a_bad_option_is_named_by_its_flag(name, value, message):
    with pytest.raises(InputError, match=message):
        ReadOptions.parse({name: value})
