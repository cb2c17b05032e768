import gzip

import pytest
from cities import write_csv
from commands import nextstop as run

import nextstop
from nextstop.data.io import submissions

MASKED = [(2, 61, 0), (2, 61, 5), (2, 63, 1), (3, 62, 47)]
GOOD = [f"{uid},{day},{slot},7,200" for uid, day, slot in MASKED]


@pytest.fixture
def faults(tmp_path):
    known = [(1, 61, 0, 5, 5), (2, 1, 0, 5, 5)]
    data = write_csv(tmp_path / "data.csv", known + [(*row, 999, 999) for row in MASKED])

    def judge(lines, ending="\n"):
        submission = tmp_path / "submission.csv.gz"
        submission.write_bytes(gzip.compress("".join(line + ending for line in lines).encode()))
        return {fault.cause: fault for fault in nextstop.validate(submission, data)}

    return judge


def test_what_the_official_validator_forgives_is_accepted(faults):
    assert not faults(GOOD)
    assert not faults(["uid,d,t,x,y", *GOOD], ending=" \r\n")
    assert not faults([GOOD[0], GOOD[3], GOOD[1], GOOD[2]])
    assert not faults(["\n".join(GOOD)], ending="")


@pytest.mark.parametrize(
    ("lines", "cause", "first"),
    [
        (['"uid","d","t","x","y"', *GOOD], "header", "line 1"),
        (["\ufeffuid,d,t,x,y", *GOOD], "header", "line 1"),
        ([*GOOD, ""], "5 columns", "line 5"),
        ([GOOD[0] + ",1", *GOOD[1:]], "5 columns", "line 1"),
        (["2,61,0,7.0,200", *GOOD[1:]], "bare whole number", "line 1"),
        (["2,61,0, 7,200", *GOOD[1:]], "bare whole number", "line 1"),
        (["2,61,0,999,200", *GOOD[1:]], "x is outside 1..200", "line 1"),
        ([*GOOD, "3,62,48,7,7"], "t is outside 0..47", "line 5"),
        ([*GOOD, "3,60,0,7,7"], "d is outside 61..63", "line 5"),
        ([*GOOD, "1,61,0,7,7"], "user has no masked row", "line 5"),
        ([*GOOD, "3,63,0,7,7"], "no masked row at this d and t", "line 5"),
        ([*GOOD, GOOD[3]], "repeats", "line 5"),
        ([GOOD[1], GOOD[0], *GOOD[2:]], "out of time order", "line 2"),
        (GOOD[:3], "masked user is missing", "uid 3"),
        (GOOD[1:], "masked row is missing", "uid 2, d 61, t 0"),
        ([], "masked user is missing", "uid 2"),
    ],
)
def test_each_rule_is_enforced_with_its_place(faults, lines, cause, first):
    assert [fault.first for text, fault in faults(lines).items() if cause in text] == [first]


def test_every_kind_of_fault_is_counted_at_once_across_blocks(faults, monkeypatch):
    monkeypatch.setattr(submissions, "BLOCK_BYTES", 16)
    found = faults(["uid,d,t,x,y", "2,61,0,0,0", "2,61,5,0,1", "2,63,1,a,1", "x"]).values()
    assert sorted((fault.first, fault.count) for fault in found) == [
        ("line 2", 1), ("line 2", 2), ("line 4", 1), ("line 5", 1),
        ("uid 2, d 63, t 1", 1), ("uid 3", 1),
    ]  # fmt: skip


def test_our_own_output_is_valid_and_the_truth_is_not(city_files, tmp_path):
    data, out = city_files / "data.csv.gz", tmp_path / "out.csv.gz"
    nextstop.predict(data, out, model="bigram")
    assert run("validate", out, data).status == 0
    assert run("validate", city_files / "truth.csv.gz", data).status == 2
