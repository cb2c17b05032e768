"""How every benchmark times its contenders."""

import time
from collections.abc import Callable, Mapping

from threadpoolctl import threadpool_limits


def seconds(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """The least CPU time of `repeats` calls on one thread, after a call that fills caches."""
    times = []
    with threadpool_limits(1):
        if warm_up:
            work()
        for _ in range(repeats):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return min(times)


def print_rates(title: str, unit: str, rates: Mapping[str, float]) -> None:
    """Print each contender's rate, and the first one's ratio to each of the others."""
    print(title)
    ours = next(iter(rates.values()))
    for place, (name, rate) in enumerate(rates.items()):
        ratio = f"  ratio {ours / rate:,.1f}x" if place else ""
        print(f"  {name:<40} {rate:>16,.1f} {unit}/s{ratio}")
