"""`route`: earlier trips vote for destinations, and boosted trees rank the places they name."""

from nextstop.models.route.model import Route
from nextstop.models.route.settings import RouteSettings

__all__ = ["Route", "RouteSettings"]
