"""Randomness that belongs to a user, whatever the shard, the worker or the row order."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def user_seeds(ids: pa.Array, seed: int) -> NDArray[np.uint32]:
    """A seed for each id, fit for NumPy's generators and for Numba's. Shape (n_users,)."""
    digests = (blake2b(f"{seed}:{uid}".encode(), digest_size=4).digest() for uid in ids.to_pylist())
    return np.frombuffer(b"".join(digests), "<u4")


def sample_users(
    ids: pa.Array, among: NDArray[np.int64], size: int, seed: int
) -> NDArray[np.int64]:
    """At most `size` of the users `among`, drawn by id, ascending."""
    order = np.argsort(user_seeds(ids.take(among), seed), kind="stable")
    return np.sort(among[order[:size]])


def mix(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash whole arrays, with SplitMix64's finaliser."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def uniform(hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Hashes as numbers from 0 up to 1."""
    return (hashes >> np.uint64(11)).astype(np.float64) / 2**53
