"""Few-shot episodes, scored from features that are encoded once."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from pcclass.banks.encoder import Encoding
from pcclass.banks.fit import fit_head
from pcclass.banks.heads import AppliedHead
from pcclass.banks.heads.examples import Examples
from pcclass.banks.heads.similarity import take
from pcclass.banks.recipe import BankRecipe
from pcclass.runtime import devices, progress
from pcclass.runtime.openmp import torch_threads


@torch_threads()
def episode_accuracies(
    clouds: np.ndarray,
    labels: np.ndarray,
    episodes: Iterable[tuple[np.ndarray, np.ndarray]],
    *,
    model: str = "point-sim",
    head: str | None = None,
    device: str = "auto",
) -> np.ndarray:
    """One accuracy for each (support rows, query rows) of clouds (n, P, 3) and labels (n,).

    Each episode's head sees its support alone, and scores each query on its own. The clouds are
    taken as posed, and their size is ignored.
    """
    episodes = list(episodes)
    recipe = BankRecipe(model, head or "ridge", points=clouds.shape[1])
    used = np.unique(np.concatenate([rows for episode in episodes for rows in episode]))
    encoding = Encoding(recipe.encoder(), recipe.points, devices.choose_device(device, len(used)))
    features = encoding.run(clouds, used, "as-saved")

    accuracies = []
    with progress.task("Scoring episodes", len(episodes)) as task, progress.shown_by(_hidden):
        for support, queries in episodes:
            classes, targets = np.unique(labels[support], return_inverse=True)
            known, asked = (
                take(features, torch.from_numpy(used.searchsorted(rows)))
                for rows in (support, queries)
            )
            examples = Examples(known, torch.from_numpy(targets), len(classes), upright=True)
            fit = fit_head(examples, "as-saved", head or "ridge", use_size=False)
            logits, _ = AppliedHead(fit.head, known)(asked)
            accuracies.append(np.mean(classes[logits.argmax(1).numpy()] == labels[queries]))
            task.advance()
    return np.array(accuracies)


def _hidden(*_: object) -> AbstractContextManager[progress.Task]:
    return nullcontext(progress.Task())
