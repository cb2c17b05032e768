"""Decide which regularity groups share a network."""

from nextstop.metrics.regularity import N_GROUPS


def merge_small_groups(examples: list[int], min_examples: int) -> list[list[int]]:
    """Merge each too small group with its smaller neighbour. Each resulting band gets a network.

    `examples` has the number of examples of group 1, group 2 and so on.
    """
    bands, sizes = [[group + 1] for group in range(len(examples))], list(examples)
    while len(bands) > 1 and min(sizes) < min_examples:
        small = sizes.index(min(sizes))
        neighbours = [band for band in (small - 1, small + 1) if 0 <= band < len(bands)]
        left = min(small, min(neighbours, key=sizes.__getitem__))
        bands[left] += bands.pop(left + 1)
        sizes[left] += sizes.pop(left + 1)
    return bands


def band_name(band: list[int]) -> str:
    if len(band) == N_GROUPS:
        return "all-users"
    return f"group{'s' * (len(band) > 1)}-{'-'.join(map(str, band))}"
