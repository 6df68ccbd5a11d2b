"""Building memory banks: models that remember their examples, and need no training."""

from pcclass.banks.build import build_bank, cached_bank
from pcclass.banks.editing import stores, without_objects
from pcclass.banks.episodes import episode_accuracies

__all__ = ["build_bank", "cached_bank", "episode_accuracies", "stores", "without_objects"]
