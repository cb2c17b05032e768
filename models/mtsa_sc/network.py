"""The complete destination network, and its losses."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextstop.arrays import Float32s
from nextstop.data.spatial.distances import to_space
from nextstop.metrics.destinations import HIT_KM
from nextstop.models.mtsa_sc.attention import closeness
from nextstop.models.mtsa_sc.embedding import MultiViewEmbedding
from nextstop.models.mtsa_sc.encoders import EncoderInput, EncoderOutput
from nextstop.models.mtsa_sc.heads import PlaceScores, Pointer, squared_km
from nextstop.models.mtsa_sc.settings import MtsaScSettings, NetworkSettings
from nextstop.models.mtsa_sc.spatial import Neighbourhoods
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.training import Batch, Learner

MODULE = "network"
MIN_PROBABILITY = 1e-30
ERROR_FLOOR = 0.05
"""Keeps destinations that nothing could foresee from deciding which epoch is best."""


class NetworkOutput(NamedTuple):
    destination: Tensor
    """Log probabilities of the outcomes. Shape (batch, n_places + history trips)."""
    recovered: Tensor | None
    """Scores of places for each blank, in the order of the batch. Shape (n_blanks, n_places)."""


class DestinationNetwork(nn.Module):
    """The shared embedding, one of the encoders, and the shared heads."""

    places: Tensor

    def __init__(
        self, settings: NetworkSettings, vocabulary: Vocabulary, encoder_type: type[nn.Module]
    ) -> None:
        super().__init__()
        encoder = encoder_type(settings)  # First, since the order decides what a seed initialises.
        sizes, anchors = (settings.width, len(vocabulary.places)), int(settings.geometry)
        self.embedding = MultiViewEmbedding(settings, vocabulary)
        self.encoder = encoder
        self.dropout = nn.Dropout(settings.dropout)
        self.destination = PlaceScores(*sizes, 2 * anchors)
        self.recovery = PlaceScores(*sizes, anchors, -3.0) if settings.recovers else None
        self.pointer = Pointer(settings.width) if settings.pointer else None
        self.nearby: Neighbourhoods | None = None
        if isinstance(settings, MtsaScSettings) and settings.spatial_weight:
            reach = settings.threshold_meters / 1000, settings.decay_meters / 1000
            self.nearby = Neighbourhoods(vocabulary.lat, vocabulary.lng, *reach)
        # The spatial term asks for probability around a destination, which a pointer must spread.
        spreads = self.pointer is not None and self.nearby is not None
        self.spread = nn.Parameter(torch.tensor([-1.0])) if spreads else None
        places = np.ascontiguousarray(to_space(vocabulary.lat, vocabulary.lng).T, np.float32)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, batch: Batch) -> NetworkOutput:
        real, position = batch["real"], batch["position"]
        observed = real & ~batch["blank"]
        inputs = EncoderInput(self.embedding(batch), real, observed, closeness(position))
        encoded = EncoderOutput(*(part.to(position.dtype) for part in self.encoder(inputs)))
        with torch.autocast(position.device.type, enabled=False):
            prefix = position[:, 0] + batch["stop"][:, None]
            destination = self._destination(encoded, prefix[:, 0], batch)
            return NetworkOutput(destination, self._recovered(encoded, prefix, batch))

    def _recovered(self, encoded: EncoderOutput, prefix: Tensor, batch: Batch) -> Tensor | None:
        if self.recovery is None:
            return None
        blanks = batch["blanks"]
        states, guesses = (each.flatten(0, 1)[blanks] for each in (encoded.points, prefix))
        scores: Tensor = self.recovery(states, guesses[:, None], self.places)
        return scores

    def _destination(self, encoded: EncoderOutput, origin: Tensor, batch: Batch) -> Tensor:
        encoded = encoded._replace(summary=self.dropout(encoded.summary))
        anchors = torch.stack([batch["stop"], origin], dim=1)
        scores = self.destination(encoded.summary, anchors, self.places)
        outcome, n_places = batch["outcome"], scores.shape[1]
        if self.pointer is None:
            return functional.pad(scores.log_softmax(-1), (0, outcome.shape[1]), value=-torch.inf)
        choice = self.pointer(encoded, batch["likeness"], batch["real"][:, 1:, 0])
        probability = functional.pad(choice[:, :1] * scores.softmax(-1), (0, outcome.shape[1]))
        pointed = choice[:, 1:]
        if self.spread is not None and self.nearby is not None:
            spread = pointed * self.spread.sigmoid() * (outcome < n_places)
            place = outcome.clamp(max=n_places - 1)
            around = (spread[..., None] * self.nearby.weight[place]).flatten(1)
            probability = probability.scatter_add(
                1, self.nearby.neighbour[place].flatten(1), around
            )
            pointed = pointed - spread
        return (probability.scatter_add(1, outcome, pointed) + MIN_PROBABILITY).log()


class DestinationLearner(Learner):
    def __init__(
        self, settings: NetworkSettings, build: Callable[[], DestinationNetwork], places: Float32s
    ) -> None:
        """`places` is the graph embedding, which the table of places starts from."""
        self.network, self.loss_weights = build(), settings.loss_weights()
        self.network.embedding.place.weight.data[: len(places)] = torch.tensor(places)
        super().__init__(settings, **{MODULE: self.network})

    def losses(self, tracked: Mapping[str, nn.Module], batch: Batch) -> dict[str, Tensor]:
        destination, recovered = tracked[MODULE](batch)
        terms = {"destination": functional.nll_loss(destination, batch["destination"])}
        if self.network.nearby is not None:
            terms["spatial"] = self.network.nearby.loss(destination, batch["destination"]).mean()
        if recovered is not None:
            total = functional.cross_entropy(recovered, batch["hidden_place"], reduction="sum")
            terms["recovery"] = total / max(len(recovered), 1)
        weighted = [weight * terms[term] for term, weight in self.loss_weights.items()]
        return {MODULE: torch.stack(weighted).sum(), **terms}

    def scores(self, batch: Batch) -> dict[str, Tensor]:
        """`error` is the log loss of the probability within 500 m of the true end."""
        probability, end = self.network(batch).destination.exp(), batch["destination_position"]
        to_trips = (batch["end"] - end[:, None]).square().sum(-1)
        km = torch.cat([squared_km(end, self.network.places), to_trips], dim=1).sqrt()
        near = (probability * (km <= HIT_KM)).sum(-1)
        likeliest_km = km.gather(1, probability.argmax(-1, keepdim=True))[:, 0]
        error = -(ERROR_FLOOR + (1 - ERROR_FLOOR) * near).log()
        return {"error": error, "hit": likeliest_km <= HIT_KM, "km": likeliest_km}
