"""A bank of `build-bank --model open`, which looks at each object as well as at its points."""

import functools
from typing import cast

import numpy as np

from pcclass.banks.encoder import BankEncoder, PicturedBatch
from pcclass.clouds.cloud import as_cloud
from pcclass.clouds.normalise import Batch, Clouds, prepare
from pcclass.inference.batches import Reading
from pcclass.inference.classifier import LookingClassifier, Verdicts
from pcclass.models.image_text.viewer import Viewer
from pcclass.runtime import threads


class PictureBank(LookingClassifier):
    """Its features are Point-Sim's and the image-text model's, side by side."""

    @functools.cached_property
    def viewer(self) -> Viewer:
        """What turns an object into a vector."""
        return BankEncoder.from_dict(self.info.config["encoder"]).viewer(self.device)

    def prepare(self, clouds: Clouds) -> Batch:
        """Normalise (B, N, 3) clouds, and look at them."""
        batch = prepare(clouds, self.info.preprocessing)
        sights = threads.map_in_order(self.viewer.look, map(as_cloud, clouds))
        return _pictured(batch, [sight.vector for sight in sights])

    def _verdicts(self, readings: list[Reading], up: str | None) -> Verdicts:
        clouds, batch = self._seen(readings, up)
        logits, familiarity = self.scorer.scores(batch)
        calibration = self.info.calibration
        return Verdicts(calibration.probabilities(logits), calibration.rank(familiarity), clouds)

    def _vectors(self, readings: list[Reading], up: str | None) -> np.ndarray:
        return self.scorer.features(self._seen(readings, up)[1])

    def _seen(self, readings: list[Reading], up: str | None) -> tuple[list[np.ndarray], Batch]:
        """The clouds as the bank takes them, and their batch with what was seen of each."""
        clouds = self._posed(readings, up)[0]
        vectors = [reading.sight.vector for reading in readings if reading.sight]
        return clouds, _pictured(prepare(clouds, self.info.preprocessing), vectors)


def _pictured(batch: Batch, vectors: list[np.ndarray]) -> Batch:
    return cast(Batch, PicturedBatch(*batch, np.stack(vectors)))
