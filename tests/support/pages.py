"""What a report holds, read back without a browser, and GPS data to make one from."""

import base64
import json
import re
import zlib
from datetime import date

import numpy as np
import pyarrow as pa

from nextstop.data.io.output_columns import forecast_table
from nextstop.data.spatial.regions import covering
from nextstop.data.trajectories import Trajectories

_CORNERS = np.array([46.9, 47.8]), np.array([7.9, 9.2])
ZURICH = covering(*_CORNERS, 500).model_copy(update={"first_date": date(2024, 4, 1)})


def payload(path):
    text = re.search(r'id="report">(.*?)</script>', path.read_text("utf-8"))[1]
    return json.loads(text)


def frames(city):
    """For each frame of the map, the people at each `(x, y)`."""
    planes = np.frombuffer(zlib.decompress(base64.b64decode(city["people"])), np.uint8)
    people = planes.reshape(4, -1).T.copy().view("<f4").reshape(-1, len(city["times"]))
    places = list(zip(city["tiles"]["x"], city["tiles"]["y"], strict=True))
    return [{places[n]: float(frame[n]) for n in np.flatnonzero(frame)} for frame in people.T]


def gps_of(known, ids=None):
    """`uid,datetime,lat,lng` of a synthetic city, as if it were Zurich."""
    ids = known.ids if ids is None else pa.array(ids)
    rows = known.offsets, known.day, known.slot, known.x, known.y
    return forecast_table(Trajectories(ZURICH, ids, *rows))
