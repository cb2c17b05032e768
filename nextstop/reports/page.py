"""Render a report as one self-contained HTML page, which may make no requests."""

import base64
import hashlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs

from nextstop.reports.views import Report

SCRIPTS = ("kit", "maps", "city", "people", "trips", "scores", "likeness", "search", "main")
"""In this order they make one script, so that each may use those before it."""


def render(report: Report) -> str:
    static = resources.files(__package__) / "static"
    own = "\n".join((static / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    scripts = [get_plotlyjs(), own]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html").render(
        report=report,
        policy=_content_security_policy(scripts),
        style=(static / "report.css").read_text("utf-8"),
        payload=_payload(report),
        scripts=scripts,
    )


def _content_security_policy(scripts: list[str]) -> str:
    """Allow only these scripts, and no requests. Plotly draws heatmaps as data: images."""
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in scripts)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _payload(report: Report) -> Any:
    """The report as JSON values. The map's millions of counts go as deflated float32s."""
    if not (city := report.city):
        return _json_value(report)
    payload = _json_value(replace(report, city=replace(city, people=np.empty(0))))
    # Tile by tile, and all first bytes before all second bytes, which compresses better.
    planes = city.people.T.astype("<f4", order="C").reshape(-1, 1).view(np.uint8).T.tobytes()
    payload["city"]["people"] = base64.b64encode(zlib.compress(planes, 4)).decode()
    return payload


def _json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _json_value(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if is_dataclass(value) or isinstance(value, Mapping):
        items = value.items() if isinstance(value, Mapping) else vars(value).items()
        return {name: _json_value(item) for name, item in items}
    return str(value)
