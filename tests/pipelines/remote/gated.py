"""The command line, with each shard of `predict` held until the test lets it go.

A shard announces itself as `GATES/<first user>.<process id>`, and waits for `GATES/<first user>`
or `GATES/all`.
"""

import os
import time
from pathlib import Path

from nextstop.actors.query import ShardJob
from nextstop.cli.app import main
from nextstop.pipelines.runtime import workers

GATES = Path(os.environ["GATES"])


class GatedJob(ShardJob):
    def __call__(self, number, users):
        (GATES / f"{users[0]}.{os.getpid()}").touch()
        while not any((GATES / name).exists() for name in (str(users[0]), "all")):
            time.sleep(0.02)
        return super().__call__(number, users)


workers.ShardJob = GatedJob
main()
