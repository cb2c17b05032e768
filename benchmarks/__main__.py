"""Run the benchmarks one after another. Those that need data run if its path is given."""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory


def plan(given: argparse.Namespace, work: Path) -> Iterator[list[object]]:
    """The arguments of each run of Python."""
    full, humob, trips = given.mode == "full", given.humob, work / "geolife"

    def benchmark(name: str, *arguments: object, quick: tuple[object, ...] = ()) -> list[object]:
        return ["-m", f"benchmarks.{name}", *arguments, *(() if full else quick)]

    def flag(name: str, path: Path | None) -> list[object]:
        return [name, path] if path else []

    if given.scorer:
        real = flag("--data", humob and humob / "cityB_truth.csv.gz")
        yield benchmark("metrics", "--scorer", given.scorer, *real, quick=("--users", 10))
    one_user = flag("--geolife", given.geolife and given.geolife / "003")
    yield benchmark("reading", *one_user, quick=("--users", 500))
    yield benchmark("similarity_speed", quick=("--users", 10_000))
    yield benchmark("routine_speed", *flag("--masked", humob and humob / "cityB_masked.csv.gz"))
    yield benchmark("adversarial_speed", quick=("--users", 32))
    yield benchmark("report", quick=("--users", 5000))
    if given.geolife:
        yield benchmark("stays", given.geolife, quick=("--every", 60))
        yield ["benchmarks/geolife-benchmark", given.geolife, trips]
        yield benchmark("destination_speed", trips)
        yield benchmark("mtsa_speed", trips / "history.csv")
    yield benchmark("commands", quick=("--size", "small"))
    if not full:
        return
    yield benchmark("scale", work / "cities")
    real = [*flag("--humob", humob), *flag("--yjmob", given.yjmob)]
    yield benchmark("similarity_quality", *real, "--synthetic", 150_000)
    yield benchmark("routine_quality", *real)
    if given.geolife:
        yield ["benchmarks/presence-benchmark", given.geolife, work / "presence"]
        yield benchmark("presence", work / "presence")
        yield benchmark("destination_runs", trips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["quick", "full"])
    parser.add_argument("--humob", type=Path, help="folder of city{B,C}_{masked,truth,pred_*}")
    parser.add_argument("--yjmob", type=Path, help="a YJMob100K file")
    parser.add_argument("--geolife", type=Path, help="Geolife's Data folder")
    parser.add_argument("--scorer", type=Path, help="a clone of github.com/yahoojapan/geobleu")
    given = parser.parse_args()
    for name in ("humob", "yjmob", "geolife", "scorer"):
        if (path := getattr(given, name)) is None:
            print(f"No {name.upper()} path: what needs it is left out, or uses synthetic data.")
        elif not path.exists():
            parser.error(f"{path}: no such file or folder")
    with TemporaryDirectory() as work:
        for arguments in plan(given, Path(work)):
            words = list(map(str, arguments))
            print(f"\n$ python {shlex.join(words)}", flush=True)
            subprocess.run([sys.executable, *words], check=True)


if __name__ == "__main__":
    main()
