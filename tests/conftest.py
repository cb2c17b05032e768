import os

import pytest
from hypothesis import settings

from nextstop.data.synthetic.city import synthesize
from nextstop.pipelines.runtime.cluster import private_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def city():
    """A small synthetic city: its records, with users 29-40 masked on days 25-30, and the truth."""
    return synthesize(40, masked_users=12, seed=1, days=30)


@pytest.fixture(scope="session")
def city_files(tmp_path_factory):
    """The same city as `data.csv.gz` and `truth.csv.gz` in a folder."""
    from nextstop.pipelines.synth import synth

    folder = tmp_path_factory.mktemp("city")
    synth(folder, users=40, masked_users=12, seed=1, days=30)
    return folder


@pytest.fixture(scope="session")
def ray_cluster():
    """One real Ray on loopback, with two CPUs, for every test that needs one."""
    with private_cluster(cpus=2):
        yield


def pytest_collection_modifyitems(items):
    """Tests on the shared Ray come last: once it runs, even small jobs would go to it."""
    items.sort(key=lambda item: "ray_cluster" in item.fixturenames)
