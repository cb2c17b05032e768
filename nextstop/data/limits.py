"""The most that a city may hold. Input past a limit is refused."""

MOST_CELLS = 2048
"""Along each side of a grid: 1,024 km of 500 m cells. Models keep a number for every cell."""
MOST_DAYS = 7305
"""Twenty years, from the first record to the last."""
MOST_LINE_BYTES = 1 << 20
MOST_GEOJSON_BYTES = 1 << 29
"""GeoJSON is parsed whole, and takes about ten times its size in memory."""
