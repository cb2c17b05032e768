"""Speed of the DTW kernel and of the whole `similarity` model, beside dtaidistance. Synthetic."""

import argparse
from functools import partial

import numpy as np
from dtaidistance import dtw_ndim
from sklearn.mixture import GaussianMixture

from benchmarks.timing import print_rates, seconds
from nextstop.arrays import Float32s, Float64s, Int16s
from nextstop.compiled import kernel
from nextstop.data.questions import masked_task
from nextstop.data.synthetic.city import synthesize
from nextstop.data.tasks import Task
from nextstop.models.forecaster import Request
from nextstop.models.similarity import SignatureIndex, Similarity
from nextstop.models.similarity.dtw import LANES, dtw_distances, scratch, warp_block
from nextstop.models.similarity.patterns import Lenders
from nextstop.models.similarity.search import base_sequence
from nextstop.models.similarity.signatures import POINTS


def as_points(sequence: Int16s) -> Float64s:
    return np.ascontiguousarray(sequence.T, np.float64)


def dtaidistance(queries: list[Float64s], others: list[Float64s], band: int | None) -> Float64s:
    """Every query against every other, in one call of its C code. Shape (queries, others)."""
    series = queries + others
    distances = dtw_ndim.distance_matrix_fast(
        series,
        window=None if band is None else band + 1,
        block=((0, len(queries)), (len(queries), len(series))),
        compact=True,
        parallel=False,
        inner_dist="euclidean",
    )
    return np.reshape(distances, (len(queries), len(others)))


@kernel
def all_pairs(queries: Int16s, blocks: Int16s, band: int) -> Float32s:
    """The kernel called as the search calls it, but with nothing pruned or abandoned."""
    distances = np.empty((len(queries), len(blocks), LANES), np.float32)
    row, costs = scratch(2 * band + 3), scratch(POINTS)
    for query in range(len(queries)):
        for block in range(len(blocks)):
            warp_block(queries[query], blocks[block], band, np.float32(np.inf), row, costs)
            for lane in range(LANES):
                distances[query, block, lane] = row[(band + 1) * LANES + lane]
    return distances.reshape(len(queries), -1)


def compare_signatures(index: SignatureIndex, band: int | None) -> None:
    """Each side has the signatures in its own layout beforehand."""
    queries, blocks = index.signatures[:32], index.blocks[:-1][:32]
    ours = partial(all_pairs, queries, blocks, POINTS if band is None else band)
    others = index.signatures[index.members[: len(blocks)].ravel()]
    pair = list(map(as_points, queries)), list(map(as_points, others))
    count = len(queries) * len(others)
    print_rates(
        f"DTW of {POINTS}-point signatures, " + ("no band" if band is None else f"band of {band}"),
        "pairs",
        {
            "nextstop": count / seconds(ours),
            "dtaidistance": count / seconds(lambda: dtaidistance(*pair, band), warm_up=False),
        },
    )
    np.testing.assert_allclose(ours(), dtaidistance(*pair, band), 1e-4)


def compare_sequences(task: Task) -> None:
    """Sequences of unequal lengths. Our time includes packing them into lanes."""
    users = np.flatnonzero(task.history.counts)[:1025]
    query, *others = (base_sequence(task, user) for user in users)
    pair = [as_points(query)], list(map(as_points, others))
    theirs: list[Float64s] = []
    their_seconds = seconds(lambda: theirs.append(dtaidistance(*pair, None)), 1, warm_up=False)
    print_rates(
        "DTW of full 60-day sequences, no band",
        "pairs",
        {
            "nextstop": len(others) / seconds(lambda: dtw_distances(query, others)),
            "dtaidistance": len(others) / their_seconds,
        },
    )
    np.testing.assert_allclose(dtw_distances(query, others), theirs[0][0], 1e-4)


def plain_recipe(task: Task, user: int, rng: np.random.Generator) -> Float64s:
    """The three nearest of 50 random users by dtaidistance, then scikit-learn's mixture."""
    history = task.history
    drawn = rng.choice(np.flatnonzero(history.counts), 50, replace=False)
    query, *others = (as_points(base_sequence(task, other)) for other in (user, *drawn))
    displacements = []
    for near in dtaidistance([query], others, None)[0].argsort()[:3]:
        lent = Lenders.of(task.take(drawn[[near]])).period
        displacements.append(np.column_stack([lent.x, lent.y]) - others[near][-1])
    mixture = GaussianMixture(2, random_state=0).fit(np.vstack(displacements))
    draws: Float64s = mixture.sample(max(task.slots(np.array([user])).n_rows, 1))[0]
    return query[-1] + draws


def compare_models(task: Task) -> None:
    """Our time includes building the index of the whole pool."""
    model, rng, few = Similarity(), np.random.default_rng(0), task.users[:40]
    model.predict(model.prepare(task), few, Request())
    plain_recipe(task, few[0], rng)
    ours = seconds(lambda: model.predict(model.prepare(task), task.users, Request()), 1, False)
    theirs = seconds(lambda: [plain_recipe(task, user, rng) for user in few], 1, False)
    print_rates(
        f"Predicting {len(task.users):,} users in a pool of {task.history.n_users:,}",
        "users",
        {
            "nextstop, exact search of the whole pool": len(task.users) / ours,
            "plain recipe, 50 random candidates": len(few) / theirs,
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=150_000, help="the size of the pool")
    users = parser.parse_args().users
    task = masked_task(synthesize(users, min(3000, users // 2))[0])
    index = SignatureIndex.of(task)
    compare_signatures(index, band=None)
    compare_signatures(index, band=Similarity().settings.band_hours)
    compare_sequences(task)
    compare_models(task)


if __name__ == "__main__":
    main()
