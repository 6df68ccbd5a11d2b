"""Making a new bank from a dataset."""

import hashlib
import json
import logging
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from pcclass import __version__
from pcclass.banks.editing import (
    first_copies,
    recipe_for_adding,
    split_to_store,
    stored_names,
    with_objects,
)
from pcclass.banks.encoder import BankEncoder, Encoding
from pcclass.banks.fit import CHOICE_SAMPLE, Draft, Fit, assemble, best_fit
from pcclass.banks.heads.examples import Examples, even_sample
from pcclass.banks.overwriting import check_nothing_is_lost, check_output
from pcclass.banks.recipe import BankRecipe
from pcclass.banks.stored import Objects
from pcclass.clouds.normalise import Preprocessing
from pcclass.datasets import Dataset, load_dataset
from pcclass.errors import ModelError, UsageError
from pcclass.models.provenance import cloud_digests
from pcclass.models.store import ModelInfo, open_model, read_info, save_model
from pcclass.runtime import devices, distributed
from pcclass.runtime.files import StrPath, cache_dir, locked

log = logging.getLogger(__name__)


def draft_bank(dataset: Dataset, recipe: BankRecipe, encoding: Encoding) -> Draft:
    """Encode the dataset, in the pose that suits it."""
    dataset.require_two_classes()
    split = split_to_store(dataset)
    digests = cloud_digests(split.points)
    rows = first_copies(digests, split.labels)
    if len(rows) < len(split):
        log.info("Exact copies of other objects are stored once: %d", len(split) - len(rows))
    labels = split.labels[rows]
    if dataset.split_generated:
        log.info("The data have no test split, so the bank stores every object")
    elif not dataset.benchmark:
        log.info("The %d test objects are kept out of the bank, for eval", len(dataset.test))

    pose, head, size, fit = recipe.pose, recipe.head, recipe.size, None
    if pose is None:
        sample = rows[even_sample(torch.from_numpy(labels), CHOICE_SAMPLE).numpy()]
        fit = _fit_in_best_pose(dataset, sample, recipe, encoding)
        pose, head, size = fit.pose, fit.head.name, fit.uses_size
        if len(sample) < len(rows):
            # Unlike machines may round their way to unlike choices.
            pose, fit = distributed.gather(pose)[0] if encoding.shared else pose, None

    info = ModelInfo(
        architecture="bank",
        config={
            "encoder": asdict(encoding.encoder),
            "recipe": asdict(recipe),
            "balanced": not dataset.benchmark,
        },
        labels=dataset.classes,
        preprocessing=Preprocessing(recipe.points, pose),
        training={
            "data": dataset.name,
            "terms": dataset.terms,
            "fingerprint": dataset.fingerprint,
            "version": __version__,
            "skipped": len(dataset.skipped),
        },
    )
    features = fit.examples.features if fit else encoding.run(split.points, rows, pose)
    objects = Objects(features, labels, digests[rows], stored_names(split, rows))
    return Draft(info, objects, head, size, fit)


def _fit_in_best_pose(
    dataset: Dataset, rows: np.ndarray, recipe: BankRecipe, encoding: Encoding
) -> Fit:
    split = split_to_store(dataset)
    labels = torch.from_numpy(split.labels[rows])
    by_pose = {
        pose: Examples(encoding.run(split.points, rows, pose), labels, len(dataset.classes))
        for pose in ("any", "as-saved")
    }
    return best_fit(by_pose, recipe.head, recipe.size)


def build_bank(
    data: StrPath,
    *,
    model: str = "point-sim",
    head: str | None = None,
    output: StrPath | None = None,
    pose: str | None = None,
    size: bool | None = None,
    squash: bool = True,
    simam: bool = True,
    points: int = 1024,
    add: bool = False,
    device: str = "auto",
) -> Path:
    """Build a bank from a dataset's name or path, and return the path of its file.

    `head` ("vote", "ridge"), `pose` ("any", "as-saved", "upright") and `size` (whether absolute
    size counts) are chosen by cross-validation where they are None. Without `output` the bank goes
    to the cache. With `add`, the bank at `output` gains the objects that it lacks. Under torchrun
    the processes share the encoding.
    """
    recipe = BankRecipe(model, head, pose, size, squash, simam, points)
    if output is not None:
        check_output(Path(output))
    if add:
        recipe = recipe_for_adding(_info_to_add_to(output), recipe)
    dataset = load_dataset(data, points=recipe.points)
    if dataset.benchmark and not add:
        recipe = recipe.for_benchmark()
    if output is not None and not add:
        check_nothing_is_lost(Path(output), dataset)
    path = cache_path(data, dataset, recipe) if output is None else Path(output)
    device = devices.choose_device(device, len(dataset.train))

    writes = distributed.rank() == 0
    with distributed.process_group(device), bank_lock(path) if writes else nullcontext():
        distributed.gather(None)  # No process reads the bank before the lock is held.
        if add:
            bank = open_model(path)
            encoder = BankEncoder.from_dict(bank[0].config["encoder"])
            encoding = Encoding(encoder, recipe.points, device, shared=True)
            draft = with_objects(bank, dataset, recipe, encoding)
        else:
            encoding = Encoding(recipe.encoder(), recipe.points, device, shared=True)
            draft = draft_bank(dataset, recipe, encoding)
        distributed.gather(None)  # None is still reading it.
        if writes:
            save_model(path, *assemble(draft))
        distributed.gather(None)  # None returns before it exists.
    return path


def _info_to_add_to(output: StrPath | None) -> ModelInfo:
    if output is None:
        raise UsageError("to add objects, name the existing bank as the output")
    return read_info(output)


def cached_bank(model: str, data: StrPath, head: str | None = None, device: str = "auto") -> Path:
    """The bank of `model` for `data`, built now unless the cache holds that very bank."""
    recipe = BankRecipe(model, head)
    dataset = load_dataset(data, points=recipe.points)
    recipe = recipe.for_benchmark() if dataset.benchmark else recipe
    path = cache_path(data, dataset, recipe)
    with bank_lock(path):
        if not _is_current(path, dataset, recipe):
            log.info("Building the %s bank for %s, once", model, dataset.name)
            device = devices.choose_device(device, len(dataset.train))
            encoding = Encoding(recipe.encoder(), recipe.points, device)
            save_model(path, *assemble(draft_bank(dataset, recipe, encoding)))
    return path


def cache_path(data: StrPath, dataset: Dataset, recipe: BankRecipe) -> Path:
    """One place for each recipe and source, so that a bank replaces its stale forerunner."""
    source = dataset.fingerprint if dataset.benchmark else os.path.realpath(data)
    return cache_dir() / "banks" / f"{recipe.model}-{_digest((source, recipe))}.safetensors"


def bank_lock(path: Path) -> AbstractContextManager[None]:
    """Let one process at a time write the bank at `path`. Its folder gets no lock file."""
    name = f"{_digest(os.path.realpath(path))}.lock"
    return locked(cache_dir() / "banks" / "locks" / name, "building this bank")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _is_current(path: Path, dataset: Dataset, recipe: BankRecipe) -> bool:
    try:
        info = read_info(path)
    except ModelError:
        return False
    made = [info.training.get(key) for key in ("fingerprint", "version")]
    made += [info.config.get(key) for key in ("recipe", "encoder")]
    wanted = [dataset.fingerprint, __version__, asdict(recipe), asdict(recipe.encoder())]
    return json.dumps(made) == json.dumps(wanted)
