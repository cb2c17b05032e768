"""The command line, with a model `held`: `slot-mode`, but a worker stops at its second shard.

The worker then writes /tmp/held on its own host, and waits for /tmp/go there.
"""

import os
import time
from pathlib import Path

import nextstop
from nextstop.cli.app import main
from nextstop.models.baselines import SlotMode


@nextstop.register_model
class Held(SlotMode):
    name = "held"

    def _predict(self, *arguments):
        if "HAS_ANSWERED" in os.environ:
            Path("/tmp/held").touch()
            while not Path("/tmp/go").exists():
                time.sleep(0.02)
        os.environ["HAS_ANSWERED"] = "1"
        return super()._predict(*arguments)


main()
