import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from nextstop.data.synthetic.city import synthesize
from nextstop.pipelines.runtime.loopback import private_cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")

CLUSTERS = {"ray_cluster": ExitStack(), "started_cluster": ExitStack()}
RUNNING = {}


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


@pytest.fixture
def shared():
    """Starts a fixture's cluster, unless the test before has left it running."""

    def start(fixture, cluster):
        if fixture not in RUNNING:
            RUNNING[fixture] = CLUSTERS[fixture].enter_context(cluster())
        return RUNNING[fixture]

    return start


@pytest.fixture
def ray_cluster(shared):
    """A real Ray on loopback, with two CPUs, to which this process is connected."""
    shared("ray_cluster", lambda: private_cluster(cpus=2))


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """A cluster ends unless the next test asks for it: even small jobs would go to it."""
    for fixture in RUNNING.keys() - set(getattr(nextitem, "fixturenames", ())):
        del RUNNING[fixture]
        CLUSTERS[fixture].close()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster are marked, and run together so that it starts once."""
    for item in items:
        for fixture in CLUSTERS.keys() & item.fixturenames:
            item.add_marker("ray" if fixture == "ray_cluster" else "cluster")
            item.add_marker(pytest.mark.xdist_group(fixture))
    yield
    items.sort(key=lambda item: [fixture not in item.fixturenames for fixture in CLUSTERS])
