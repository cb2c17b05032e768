import subprocess
import sys

import psutil

from nextstop.pipelines.runtime.temporary import keep, temporary_folder

KILLED_WITH_ITS_WATCHER = """
import sys, psutil
from nextstop.pipelines.runtime.temporary import temporary_folder

with temporary_folder(sys.argv[1]):
    for process in (*psutil.Process().children(), psutil.Process()):
        process.kill()
"""


def test_the_next_run_removes_an_abandoned_folder_and_no_other(tmp_path):
    (users := tmp_path / "nextstop-demo").mkdir()
    with temporary_folder(tmp_path) as kept:
        keep(kept)
    with temporary_folder(tmp_path) as live:
        subprocess.run([sys.executable, "-c", KILLED_WITH_ITS_WATCHER, tmp_path], check=False)
        assert len(set(tmp_path.iterdir()) - {users, kept, live}) == 1
        with temporary_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {users, kept, live, new}
    assert set(tmp_path.iterdir()) == {users, kept}


def test_a_block_that_ends_leaves_no_watcher(tmp_path):
    before = set(psutil.Process().children())
    with temporary_folder(tmp_path):
        (watcher,) = set(psutil.Process().children()) - before
    assert not watcher.is_running()
