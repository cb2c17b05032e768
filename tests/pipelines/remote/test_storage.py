"""Files on a disk and on an S3 server, checked through boto3."""

import gzip
import json
import os
import random
import sys

import pytest
from commands import PROGRAM
from commands import nextstop as run
from hypothesis import given
from hypothesis import strategies as st

from nextstop import InputError
from nextstop.data.io.object_stores import Address
from nextstop.data.io.storage import Location
from nextstop.data.io.tables.parts import open_stream
from nextstop.pipelines.artifacts import locking
from nextstop.pipelines.artifacts.resuming import scratch_for

from .machines import apart, free_port, with_disk, works


def predict(data, out, *more):
    return run("predict", data, "--model", "bigram", "--out", out, "--workers", 0, *more)


def test_predict_and_explain_work_on_s3_as_on_a_disk(bucket, city_files, local_answer):
    data = bucket.put("in put/città #1 %20.csv.gz", (city_files / "data.csv.gz").read_bytes())
    assert predict(data, bucket / "out.csv").status == 0
    assert bucket.get("out.csv") == local_answer
    assert json.loads(bucket.get("out.csv.manifest.json"))["input"]["path"] == data
    assert [key for key in bucket.objects() if key.startswith(".")] == []
    assert run("explain", bucket / "out.csv", "--user", 30).status == 0


def test_prepared_data_and_a_whole_bucket_as_the_output(bucket, city_files, local_answer):
    assert run("prepare", city_files / "data.csv.gz", "--out", bucket / "a/").status == 0
    other = bucket.put("in/c.csv.gz", (city_files / "data.csv.gz").read_bytes())
    assert predict(bucket / "a", f"s3://{bucket.name}", other).status == 0
    assert {gzip.decompress(bucket.get(f"{city}.csv.gz")) for city in "ac"} == {local_answer}


def test_options_in_an_address_hold_for_what_is_beside_it(bucket, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    beside = Location.of(bucket / f"a/b?endpoint_override={s3_server[0]}").sibling("c") / "d"
    Location.of(beside.absolute).write_bytes(b"here")
    assert (bucket.get("a/c/d"), str(beside)) == (b"here", bucket / "a/c/d")


@pytest.mark.parametrize("size", [10, 12 << 20])
def test_an_interrupted_write_leaves_the_earlier_object(bucket, size):
    file = Location.of(bucket.put("out.csv", b"earlier"))

    def interrupted():
        with file.replace() as stream:
            stream.write(bytes(size))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (bucket.objects(), bucket.get("out.csv")) == (["out.csv"], b"earlier")
    file.write_bytes(bytes(size))
    assert bucket.get("out.csv") == bytes(size)


@pytest.mark.slow
def test_a_killed_write_leaves_no_temporary_file(bucket, tmp_path):
    script = """
import os, sys, nextstop.data.io.storage as storage
with storage.Location.of(sys.argv[1]).replace() as stream:
    stream.write(b"half")
    os.kill(os.getpid(), 9)
"""
    outcome = apart(bucket / "a", program=[sys.executable, "-c", script], TMPDIR=str(tmp_path))
    assert (outcome.status, bucket.keys(), list(tmp_path.iterdir())) == (-9, [], [])


def test_few_requests_write_an_object_and_read_a_compressed_one(bucket, s3_server):
    def requests(method):
        return s3_server[1].read_text().count(f"{method} /{bucket.name}/")

    content = random.Random(0).randbytes(4 << 20)
    file = Location.of(bucket / "noise.gz")
    file.write_bytes(gzip.compress(content, 1))
    assert open_stream(file).read() == content
    assert (requests("PUT"), requests("GET")) == (1, 1)


def test_no_metadata_service_is_asked_when_the_variables_say_it_all(bucket, web_server):
    script = (
        "import sys, nextstop.data.io.storage as s; s.Location.of(sys.argv[1]).write_bytes(b'a')"
    )
    outcome = apart(
        bucket / "a",
        program=[sys.executable, "-c", script],
        AWS_EC2_METADATA_DISABLED=None,
        AWS_EC2_METADATA_SERVICE_ENDPOINT=web_server.url,
    )
    assert (outcome.status, bucket.get("a"), web_server.asked) == (0, b"a", [])


def test_a_missing_bucket_or_object_is_named(bucket, city_files):
    outcome = predict(city_files / "data.csv.gz", "s3://absent/out.csv")
    assert (outcome.status, "there is no bucket absent." in outcome.err) == (2, True)
    outcome = predict(bucket / "absent.csv", bucket / "out.csv")
    assert (outcome.status, "absent.csv: no such file" in outcome.err) == (2, True)


@pytest.mark.parametrize("address", ["s3://b/city.csv", "gs://anonymous@b/city.csv"])
def test_refused_access_is_a_short_message(bucket, web_server, tmp_path, address):
    options = f"?scheme=http&endpoint_override={web_server.url.removeprefix('http://')}"
    outcome = predict(address + options, tmp_path / "out.csv")
    assert (outcome.status, f"{address}: access is refused." in outcome.err) == (2, True)


@given(
    secret=st.text("abcXYZ019/+=", min_size=12).map("k9".__add__),
    form=st.sampled_from(
        [
            "s3://key:{}@bucket/a.csv",
            "gs://key:{}@bucket/a.csv",
            "s3://bucket/a.csv?X-Amz-Signature={}",
            "s3://bucket/a.csv?endpoint_override=key:{}@127.0.0.1",
            "https://key:{}@127.0.0.1/a.csv",
        ]
    ),
)
def test_an_address_with_a_secret_is_refused_without_repeating_it(secret, form):
    with pytest.raises(InputError) as refusal:
        Address.parse(form.format(secret))
    assert secret[:5] not in str(refusal.value)


@pytest.mark.slow
def test_a_live_run_keeps_others_off_an_object_and_a_dead_one_does_not(
    bucket, city_files, local_answer, monkeypatch
):
    data, out = city_files / "data.csv.gz", bucket / "out.csv"
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.2)
    with scratch_for(Location.of(out)):
        outcome = predict(data, out)
    assert (outcome.status, "another run is writing" in outcome.err) == (2, True)

    bucket.put(".out.csv.lock/killed", b"")
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)
    assert predict(data, out).status == 0
    assert bucket.get("out.csv") == local_answer
    assert bucket.keys() == ["out.csv", "out.csv.manifest.json"]


@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_no_partial_file(city_files, tmp_path):
    if not works(disk := with_disk(tmp_path, "128k")):
        pytest.skip("needs the right to mount")
    script = '"$@"; status=$?; find "$0" -type f; exit $status'
    outcome = apart(
        *("predict", city_files / "data.csv.gz", "--model", "user-mode", "--days", 10),
        *("--out", tmp_path / "out.csv"),
        program=[*disk, "sh", "-c", script, str(tmp_path), *PROGRAM],
    )
    message = f"nextstop: cannot write {tmp_path}/out.csv: no space left on device. Make room"
    assert (outcome.status, message in outcome.err, "Traceback" in outcome.err) == (1, True, False)
    assert {os.path.splitext(file)[1] for file in outcome.out.split()} == {".arrow"}


def test_a_rerun_removes_what_a_killed_write_left(city_files, tmp_path):
    (tmp_path / ".out.csv.0123abcd.partial").write_text("half")
    (tmp_path / ".other.csv.0123abcd.partial").write_text("another run's")
    predict(city_files / "data.csv.gz", tmp_path / "out.csv")
    assert [file.name for file in tmp_path.glob(".*")] == [".other.csv.0123abcd.partial"]


def test_a_job_that_was_not_submitted_here_cannot_write_in_its_working_directory(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    with pytest.raises(InputError, match="working directory"), scratch_for(Location.of("out.csv")):
        pass
