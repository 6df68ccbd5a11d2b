"""Memory banks: models that remember their examples, and need no training.

`build.py` leads through the rest: `sources` reads the objects, `encoder` gives their features,
`fit` chooses and fits the `heads`, and `stored` packs the file, which `scorer` runs.
"""

from pcclass.banks.build import build_bank, cached_bank, remove_from_bank
from pcclass.banks.editing import stores, without_objects
from pcclass.banks.episodes import episode_accuracies

__all__ = [
    "build_bank",
    "cached_bank",
    "episode_accuracies",
    "remove_from_bank",
    "stores",
    "without_objects",
]
