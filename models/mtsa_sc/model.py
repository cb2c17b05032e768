"""The three networks as destination models: training, prediction, saving and loading."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from nextstop.data.trips.answers import Ranked, Recovered
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.prefixes import split_in_time
from nextstop.data.trips.trips import Trips
from nextstop.errors import InputError
from nextstop.models.destination import DestinationModel, History
from nextstop.models.mtsa_sc.batches import IndexedHistory
from nextstop.models.mtsa_sc.encoders import GruEncoder, MtsaScEncoder, TransformerEncoder
from nextstop.models.mtsa_sc.examples import TripExamples
from nextstop.models.mtsa_sc.network import MODULE, DestinationLearner, DestinationNetwork
from nextstop.models.mtsa_sc.predictor import DestinationPredictor
from nextstop.models.mtsa_sc.settings import (
    GruSettings,
    MtsaScSettings,
    NetworkSettings,
    TransformerSettings,
)
from nextstop.models.mtsa_sc.vocabulary import Vocabulary, graph_embedding
from nextstop.models.training import Network, TrainingUnit, Weights
from nextstop.models.training.trainer import strip_prefix

WEIGHTS_FILE = "network.safetensors"


class TripNetwork[SettingsT: NetworkSettings](
    Network[SettingsT, Trips], DestinationModel[SettingsT, IndexedHistory]
):
    """A subclass names its settings and its encoder."""

    encoder_type: ClassVar[type[nn.Module]]
    _vocabulary: Vocabulary | None = None
    _state: dict[str, Tensor] | None = None
    _network: DestinationNetwork | None = None

    def training_units(self, data: Trips) -> list[TrainingUnit]:
        settings, self.layout = self.settings, data.layout
        split = split_in_time(data, settings.validation_share, test=0)
        seen = data.take(split.train)
        vocabulary = self._vocabulary = Vocabulary.of(seen)
        places = graph_embedding(seen, vocabulary, settings.width // 2, self.seed)
        build = partial(DestinationNetwork, settings, vocabulary, self.encoder_type)
        n_training = np.bincount(data.user[split.train], minlength=data.n_users)
        n_validation = np.diff(data.user_offsets) - n_training
        training = TripExamples(data, 0 * n_training, n_training, vocabulary, settings, True)
        validation = TripExamples(data, n_training, n_validation, vocabulary, settings, False)
        learner = partial(DestinationLearner, settings, build, places)
        return [TrainingUnit(self.name, learner, training, validation)]

    def load_weights(self, weights: Weights) -> None:
        self._state, self._network = strip_prefix(f"{MODULE}.", weights[self.name]), None

    def predict(
        self,
        past: History[IndexedHistory],
        prefixes: Trips,
        top: int = 10,
        tally: Counter[str] | None = None,
    ) -> Ranked:
        for column in self._trained()[0].context:
            if tally is not None and column not in prefixes.points.context.names:
                tally[f"prefixes without the column {column}, taken as its mean"] += (
                    prefixes.n_trips
                )
        return super().predict(past, prefixes, top, tally)

    def seconds_per_prefix(self) -> float:
        settings = self.settings
        return 3e-4 + 8e-8 * settings.history_trips * settings.trip_points * settings.width

    def _pool(self, timeline: Timeline) -> IndexedHistory:
        return IndexedHistory.of(timeline, self._trained()[0])

    def _predict(
        self, past: History[IndexedHistory], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        return self._predictor(past).rank(prefixes, earlier, top)

    def _recover(
        self, past: History[IndexedHistory], prefixes: Trips, earlier: EarlierTrips
    ) -> Recovered:
        return self._predictor(past).recover(prefixes, earlier)

    def _weights(self) -> dict[str, bytes]:
        vocabulary, state = self._trained()
        return {**vocabulary.files(), WEIGHTS_FILE: safetensors.torch.save(state)}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        self._vocabulary = Vocabulary.of_files(weights)
        self._state, self._network = safetensors.torch.load(weights[WEIGHTS_FILE]), None

    def _trained(self) -> tuple[Vocabulary, dict[str, Tensor]]:
        if self._vocabulary is None or self._state is None:
            raise InputError(f"{self.name} is not trained. Run `nextstop train {self.name}` first.")
        return self._vocabulary, self._state

    def _predictor(self, past: History[IndexedHistory]) -> DestinationPredictor:
        vocabulary, state = self._trained()
        if self._network is None:
            network = DestinationNetwork(self.settings, vocabulary, self.encoder_type)
            network.load_state_dict(state)
            self._network = network.to(torch.float64).eval()
        self._network.to(self.device)
        return DestinationPredictor(self._network, vocabulary, self.settings, past.pool)


class MtsaSc(TripNetwork[MtsaScSettings]):
    """Multi-task learning with subsequence alignment and a spatial loss: a reconstruction."""

    name = "mtsa-sc"
    settings_type = MtsaScSettings
    encoder_type = MtsaScEncoder
    has_recovery = True

    def check_recovery(self) -> None:
        if not self.settings.multi_task:
            raise InputError(
                "mtsa-sc does not fill gaps when trained with multi_task=false. "
                "For --recovered, train it without that setting."
            )


class Gru(TripNetwork[GruSettings]):
    """A recurrent network with attention over history, after DeepMove."""

    name = "gru"
    settings_type = GruSettings
    encoder_type = GruEncoder


class Transformer(TripNetwork[TransformerSettings]):
    """A bidirectional Transformer that also learns to fill in masked points, after TrajBERT."""

    name = "transformer"
    settings_type = TransformerSettings
    encoder_type = TransformerEncoder
    has_recovery = True
