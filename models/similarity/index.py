"""Find the exact nearest users by DTW between signatures, without visiting most users.

A binary tree splits the pool until a leaf fills the lanes of the DTW kernel. Every node has a
bounding box for each point of the signature, which gives a lower bound for all users below it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextstop.arrays import Float32s, Int16s, Int64s, read_only
from nextstop.compiled import kernel
from nextstop.data.tasks import Task
from nextstop.models.similarity.dtw import LANES, scratch, warp_block
from nextstop.models.similarity.signatures import POINTS, signatures_of

NOBODY = -1
SPLIT_SAMPLE = 256
"""About how many of a node's users decide where it is split."""


@dataclass(frozen=True, eq=False)
class SignatureIndex:
    """Every user with a record, ready for search. Node 1 is the root; n has children 2n, 2n + 1."""

    signatures: Int16s
    """Shape (n_users, 2, POINTS), as `signatures_of` gives them."""
    members: Int64s
    """The users in each leaf, padded with NOBODY. Shape (n_leaves, LANES)."""
    blocks: Int16s
    """Their signatures. Shape (n_leaves, 2, POINTS * LANES)."""
    boxes: Float32s
    """Each node's least x, least y, greatest x, greatest y. Shape (n_nodes, 4, POINTS)."""

    @classmethod
    def of(cls, task: Task) -> Self:
        signatures = signatures_of(task.history, task.days_off, task.days.start)
        return cls.over(signatures, np.flatnonzero(task.history.counts))

    @classmethod
    def over(cls, signatures: Int16s, users: Int64s) -> Self:
        """Build an index in which only `users`, at least one, can be found."""
        n_leaves = -(-len(users) // LANES)
        capacity = 1 << (n_leaves - 1).bit_length()
        order = _tree_order(signatures.reshape(len(signatures), -1), users, capacity * LANES)
        padding = (0, -len(order) % LANES)
        leaves = signatures[np.pad(order, padding, mode="edge").reshape(-1, LANES)]
        return cls(
            read_only(signatures, np.int16),
            read_only(np.pad(order, padding, constant_values=NOBODY).reshape(-1, LANES), np.int64),
            read_only(leaves.transpose(0, 2, 3, 1).reshape(len(leaves), 2, -1), np.int16),
            read_only(_node_boxes(leaves, capacity), np.float32),
        )

    def nearest(
        self, queries: Int16s, excluded: Int64s, k: int, band_hours: int = 2
    ) -> tuple[Int64s, Float32s]:
        """The `k` users nearest to each signature in `queries`, and their DTW distances in cells.

        Both have shape (n_queries, k), nearest first, padded with NOBODY and infinity when the
        pool is too small. `excluded` has a user for each query, or NOBODY, who is passed over.
        Warping may shift a point by `band_hours` at most.
        """
        found = np.full((len(queries), k), NOBODY)
        distances = np.full((len(queries), k), np.inf, np.float32)
        tree, queries = (self.members, self.blocks, self.boxes), read_only(queries, np.int16)
        for row, user in enumerate(excluded.tolist() if k else []):
            _search(tree, queries[row], user, band_hours, found[row], distances[row])
        return found, distances


def _tree_order(coordinates: Int16s, users: Int64s, capacity: int) -> Int64s:
    """Order `users` by leaf, in a subtree with room for `capacity`. Its left half fills first."""
    half = capacity // 2
    if len(users) <= LANES:
        return users
    if len(users) <= half:
        return _tree_order(coordinates, users, half)
    axis = _split_axis(coordinates[users[:: max(len(users) // SPLIT_SAMPLE, 1)]])
    halves = np.split(users[np.argsort(coordinates[users, axis], kind="stable")], [half])
    return np.concatenate([_tree_order(coordinates, part, half) for part in halves])


def _split_axis(sample: Int16s) -> int:
    """Pick the coordinate that explains most of the total spread, so that many boxes shrink."""
    # Whole numbers keep the product exact, and so the tree the same, on any number of threads.
    centred = sample - np.rint(sample.mean(axis=0))
    scatter = centred.T @ centred
    return int(np.argmax(np.abs(scatter).sum(axis=0) / np.sqrt(scatter.diagonal() + 1)))


def _node_boxes(leaves: Int16s, capacity: int) -> Float32s:
    """The boxes of a tree with `capacity` leaves. An empty node is infinitely far from anything."""
    boxes = np.empty((2 * capacity, 4, POINTS), np.float32)
    low, high = boxes[:, :2], boxes[:, 2:]
    low[:], high[:] = np.inf, -np.inf
    filled = slice(capacity, capacity + len(leaves))
    low[filled], high[filled] = leaves.min(axis=1), leaves.max(axis=1)
    while (level := capacity // 2) > 0:
        children = boxes[capacity : 2 * capacity].reshape(level, 2, 4, POINTS)
        low[level:capacity] = children[:, :, :2].min(axis=1)
        high[level:capacity] = children[:, :, 2:].max(axis=1)
        capacity = level
    return boxes


@kernel
def _search(
    tree: tuple[Int64s, Int16s, Float32s],
    query: Int16s,
    excluded: int,
    band: int,
    found: Int64s,
    distances: Float32s,
) -> None:
    """Search depth first, nearer child first, skipping nodes that cannot beat the worst found."""
    members, blocks, boxes = tree
    first_leaf = len(boxes) // 2
    padded = np.empty((2, POINTS + 2 * band), np.float32)
    for axis in range(2):
        for point in range(padded.shape[1]):
            padded[axis, point] = query[axis, min(max(point - band, 0), POINTS - 1)]
    gaps, row, costs = np.empty(POINTS, np.float32), scratch(2 * band + 3), scratch(POINTS)
    stack, bounds = np.ones(64, np.int64), np.zeros(64, np.float32)
    top = 0
    while top >= 0:
        node, bound = stack[top], bounds[top]
        top -= 1
        if bound >= distances[-1]:
            continue
        if node < first_leaf:
            left = _lower_bound(padded, boxes[2 * node], gaps)
            right = _lower_bound(padded, boxes[2 * node + 1], gaps)
            stack[top + 1], bounds[top + 1] = 2 * node + (left <= right), max(left, right)
            stack[top + 2], bounds[top + 2] = 2 * node + (left > right), min(left, right)
            top += 2
        elif warp_block(query, blocks[node - first_leaf], band, distances[-1], row, costs):
            for lane in range(LANES):
                other, distance = members[node - first_leaf, lane], row[(band + 1) * LANES + lane]
                if distance < distances[-1] and other != excluded and other != NOBODY:
                    _insert(found, distances, other, distance)


@kernel(fastmath={"nnan", "nsz", "reassoc"})
def _lower_bound(padded: Float32s, box: Float32s, gaps: Float32s) -> np.float32:
    """Bound from below the DTW distance to any signature in `box`, by matching each of the box's
    points to the nearest query point within the band.

    `padded` is the query with its ends repeated `band` times, and `gaps` is scratch space.
    """
    zero = total = np.float32(0)
    gaps[:] = np.inf
    for shift in range(padded.shape[1] - POINTS + 1):
        for point in range(POINTS):
            x, y = padded[0, shift + point], padded[1, shift + point]
            dx = max(max(box[0, point] - x, x - box[2, point]), zero)
            dy = max(max(box[1, point] - y, y - box[3, point]), zero)
            gaps[point] = min(gaps[point], dx * dx + dy * dy)
    for point in range(POINTS):
        total += np.sqrt(gaps[point])
    return total


@kernel
def _insert(found: Int64s, distances: Float32s, user: int, distance: np.float32) -> None:
    """Put `user` in order among the nearest so far, dropping the farthest."""
    rank = len(found) - 1
    while rank > 0 and distances[rank - 1] > distance:
        found[rank], distances[rank] = found[rank - 1], distances[rank - 1]
        rank -= 1
    found[rank], distances[rank] = user, distance
