"""The model `open`: from objects, through pictures of them, to any names."""

import functools
from collections.abc import Sequence

import numpy as np

from pcclass.clouds.cloud import as_cloud
from pcclass.clouds.normalise import Clouds, Preprocessing
from pcclass.errors import UsageError
from pcclass.inference.answers import UNKNOWN
from pcclass.inference.batches import Reading
from pcclass.inference.classifier import Classifier, LookingClassifier, Verdicts
from pcclass.models import registry
from pcclass.models.calibration import Calibration
from pcclass.models.image_text.installing import install
from pcclass.models.image_text.names import Names, as_phrase, checked_labels, name_of, vocabulary
from pcclass.models.image_text.viewer import LOGIT_SCALE, SAMPLE, Sight, Viewer
from pcclass.models.scoring import Scores, log_softmax
from pcclass.models.store import ModelInfo, open_model
from pcclass.runtime import threads

# How a sparse cloud's poor picture and the default model's answer are weighed. Chosen on 130
# training assets and 70 held-out objects of ModelNet40's training split.
_SPARSE_TEMPERATURE = 2.5
_NETWORK_WEIGHT = 2
_FULL_TRUST = 0.1  # The default model's familiarity from which its answer counts in full.
_LEAST_ODDS = 0.3


class OpenClassifier(LookingClassifier):
    """Chooses among `labels`, or else among the built-in names.

    Familiarity is the chance that the object is one of the labels, and not another built-in name.
    """

    def __init__(
        self, labels: Sequence[str] | None = None, device: str = "auto", point_help: bool = True
    ) -> None:
        labels = None if labels is None else checked_labels(labels)
        if labels and UNKNOWN in labels:
            raise UsageError(f"{UNKNOWN!r} is the answer where no label fits, so leave it out")
        info = ModelInfo(
            registry.OPEN,
            {},
            labels or tuple(vocabulary()),
            Preprocessing(SAMPLE, "any"),
            Calibration(threshold=0.5),
        )
        super().__init__(info, {}, device)
        install()
        self._names, self._point_help = Names(labels), point_help

    @functools.cached_property
    def viewer(self) -> Viewer:
        """What turns an object into a vector."""
        return Viewer(self._names, self.device, self.threads_an_object)

    @property
    def scorer(self):  # type: ignore[no-untyped-def]
        raise UsageError("the model open has no bank or network to give")

    def scores(self, clouds: Clouds) -> Scores:
        """Log-probabilities of the labels, and familiarity, of (B, N, 3) clouds in any pose."""
        return self._scores(self._sights(clouds))

    def features(self, clouds: Clouds) -> np.ndarray:
        """(B, 768) vectors of (B, N, 3) clouds in any pose."""
        return np.stack([sight.vector for sight in self._sights(clouds)])

    def _sights(self, clouds: Clouds) -> list[Sight]:
        for _ in self._batches(clouds):  # Refuses what is no cloud, and chooses the device.
            pass
        return list(threads.map_in_order(self.viewer.look, map(as_cloud, clouds)))

    def _verdicts(self, readings: list[Reading], up: str | None) -> Verdicts:
        sights = [reading.sight for reading in readings if reading.sight]
        scores = self._scores(sights)
        return Verdicts(np.exp(scores.logits), scores.familiarity, [s.points for s in sights])

    def _vectors(self, readings: list[Reading], up: str | None) -> np.ndarray:
        return np.stack([reading.sight.vector for reading in readings if reading.sight])

    def _scores(self, sights: list[Sight]) -> Scores:
        logits = np.stack([self._logits(sight) for sight in sights])
        chances = log_softmax(logits + self._names.log_priors)[:, : self._names.label_count]
        return Scores(chances, np.exp(chances).sum(axis=1).clip(max=1))

    def _logits(self, sight: Sight) -> np.ndarray:
        logits = LOGIT_SCALE * self._names.similarities(sight.vector).astype(np.float64)
        if not sight.is_sparse:
            return logits
        return logits / _SPARSE_TEMPERATURE + (self._evidence(sight) if self._point_help else 0)

    def _evidence(self, sight: Sight) -> np.ndarray:
        """The default model's log-odds for each name: 0 for a name outside its classes."""
        network, classes = self._point_network
        scores, calibration = network.scores([sight.points]), network.info.calibration
        trust = min(calibration.rank(scores.familiarity)[0] / _FULL_TRUST, 1)
        odds = (
            _LEAST_ODDS + trust * len(network.labels) * calibration.probabilities(scores.logits)[0]
        )
        return np.where(classes < 0, 0, _NETWORK_WEIGHT * np.log(odds)[classes])

    @functools.cached_property
    def _point_network(self) -> tuple[Classifier, np.ndarray]:
        """The default model, and its class for each name (-1 for none)."""
        network = Classifier(*open_model(str(registry.find(None).path)), "cpu")
        classes = {name_of()[as_phrase(label)]: k for k, label in enumerate(network.labels)}
        names = (name_of().get(phrase, phrase) for phrase in self._names.phrases)
        return network, np.array([classes.get(name, -1) for name in names])
