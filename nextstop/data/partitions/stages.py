"""How a stage is run over partitions. This layer knows only the loop; pipelines add Ray."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Stages:
    """Runs each stage in this process, one item after another."""

    def map[T, R](self, stage: Callable[[T], R], items: Sequence[T], title: str) -> Iterable[R]:
        """`stage(item)` for each item, in order. A stage may run twice, and both must pickle."""
        return map(stage, items)

    def reduce[T, R](
        self, stage: Callable[[T], R], items: Sequence[T], merge: Callable[[list[R]], Any]
    ) -> Any:
        """`merge` of every `stage(item)`, or a reference to it that a job's workers resolve."""
        return merge(list(map(stage, items)))


IN_PROCESS = Stages()
