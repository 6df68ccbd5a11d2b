"""Building a bank, and changing a stored one.

Every change takes one path, `_write`: lock the file, draft the objects, fit the heads, save.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from pcclass import __version__
from pcclass.banks import editing
from pcclass.banks.encoder import BankEncoder, Encoding
from pcclass.banks.fit import CHOICE_SAMPLE, Draft, assemble, choice_sample, choose
from pcclass.banks.heads.examples import Examples
from pcclass.banks.overwriting import check_nothing_is_lost, check_output, open_bank
from pcclass.banks.recipe import BankRecipe
from pcclass.banks.sources import Offer, offer_of, offers_to_add
from pcclass.clouds.normalise import Preprocessing
from pcclass.datasets import Dataset, load_dataset
from pcclass.errors import ModelError, UsageError
from pcclass.models.first_look import facing_of
from pcclass.models.store import ModelInfo, read_info, save_model
from pcclass.runtime import devices, distributed
from pcclass.runtime.files import StrPath, cache_dir, locked
from pcclass.runtime.openmp import torch_threads

log = logging.getLogger(__name__)


@torch_threads()
def build_bank(
    data: StrPath | Sequence[StrPath],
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
    label: str | None = None,
    device: str = "auto",
) -> Path:
    """Build a bank from a dataset's name or path, and return the path of its file.

    `head` ("vote", "ridge"), `pose` ("any", "as-saved", "upright") and `size` (whether absolute
    size counts) are chosen by cross-validation where they are None. Without `output` the bank goes
    to the cache. Under torchrun the processes share the encoding.

    With `add`, the bank at `output` gains the objects that it lacks. `data` may then be several
    paths, and single files, which are of the class `label` or else of their folder's.
    """
    recipe = BankRecipe(model, head, pose, size, squash, simam, points)
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    if output is not None:
        check_output(Path(output))
    if add:
        if output is None:
            raise UsageError("to add objects, name the existing bank as the output")
        return _add(Path(output), sources, label, recipe, device)
    if len(sources) != 1 or label is not None:
        raise UsageError("a new bank is built from one dataset; files and --class go with --add")

    dataset, recipe, path = _plan(sources[0], recipe, output)
    device = devices.choose_device(device, len(dataset.train))
    encoding = Encoding(recipe.encoder(), recipe.points, device, shared=True)
    _write(path, lambda: _new_draft(path, sources[0], dataset, recipe, encoding), device)
    return path


@torch_threads()
def cached_bank(model: str, data: StrPath, head: str | None = None, device: str = "auto") -> Path:
    """The bank of `model` for `data`, built now unless the cache holds that very bank."""
    dataset, recipe, path = _plan(data, BankRecipe(model, head), None)

    def draft() -> Draft | None:
        if _is_current(path, dataset, recipe):
            return None
        log.info("Building the %s bank for %s, once", model, dataset.name)
        chosen = devices.choose_device(device, len(dataset.train))
        return _new_draft(
            path, data, dataset, recipe, Encoding(recipe.encoder(), recipe.points, chosen)
        )

    _write(path, draft)
    return path


@torch_threads()
def remove_from_bank(
    bank: StrPath, *, objects: Sequence[StrPath] = (), classes: Sequence[str] = ()
) -> Path:
    """Take `objects` (their files, or their stored names) and whole `classes` out of a bank.

    If any of them is not in the bank, nothing is changed.
    """
    path = Path(bank)
    _write(path, lambda: editing.without_named(open_bank(path), objects, classes))
    return path


def _add(
    path: Path, sources: Sequence[StrPath], label: str | None, asked: BankRecipe, device: str
) -> Path:
    info = read_info(path)
    offers = offers_to_add(
        sources, label, info.labels, editing.recipe_for_adding(info, asked).points
    )
    device = devices.choose_device(device, sum(len(offer.split) for offer in offers))

    def draft() -> Draft:
        bank = open_bank(path)  # Again, as another process may have changed it.
        recipe = editing.recipe_for_adding(bank[0], asked)
        encoder = BankEncoder.from_dict(bank[0].config["encoder"])
        encoding = Encoding(encoder, recipe.points, device, shared=True)
        return editing.with_objects(bank, offers, recipe, encoding)

    _write(path, draft, device)
    return path


def _write(path: Path, draft: Callable[[], Draft | None], shared_on: str | None = None) -> None:
    """Fit and save the bank that `draft` gives, if it gives one.

    With `shared_on`, a device, all of torchrun's processes draft it and the first one writes.
    """
    writes = not shared_on or distributed.rank() == 0
    wait = (lambda: distributed.gather(None)) if shared_on else lambda: None
    group = distributed.process_group(shared_on) if shared_on else nullcontext()
    with group, _lock(path) if writes else nullcontext():
        wait()  # No process reads the bank before the lock is held.
        drafted = draft()
        wait()  # None is still reading it.
        if writes and drafted:
            bank = assemble(drafted)
            check_output(path)  # A network may have been saved there meanwhile.
            save_model(path, *bank)
        wait()  # None returns before it exists.


def _plan(
    data: StrPath, recipe: BankRecipe, output: StrPath | None
) -> tuple[Dataset, BankRecipe, Path]:
    """The data, the recipe that suits them, and the bank's path."""
    dataset = load_dataset(data, points=recipe.points)
    recipe = recipe.for_benchmark() if dataset.benchmark else recipe
    if output is not None:
        return dataset, recipe, Path(output)
    # One place for each recipe and source, so that a bank replaces its stale forerunner.
    source = dataset.fingerprint if dataset.benchmark else os.path.realpath(data)
    name = f"{recipe.model}-{_digest((source, recipe))}.safetensors"
    return dataset, recipe, cache_dir() / "banks" / name


def _new_draft(
    path: Path, data: StrPath, dataset: Dataset, recipe: BankRecipe, encoding: Encoding
) -> Draft:
    """Encode the dataset, for a bank that replaces whatever is at `path`."""
    dataset.require_two_classes()
    check_nothing_is_lost(path, data, dataset)
    if dataset.split_generated:
        log.info("The data have no test split, so the bank stores every object")
    elif not dataset.benchmark:
        log.info("The %d test objects are kept out of the bank, for eval", len(dataset.test))
    offer = offer_of(dataset)
    rows = editing.first_copies(offer.digests, offer.split.labels)
    if repeats := len(offer.split) - len(rows):
        log.info("Exact copies of other objects are stored once: %d", repeats)
    poses = [recipe.pose] if recipe.pose else _poses_to_encode(offer, rows, recipe, encoding)

    training = {
        "data": dataset.name,
        "terms": dataset.terms,
        "fingerprint": dataset.fingerprint,
        "version": __version__,
        "skipped": len(dataset.skipped),
    }
    if recipe.pose == "upright":
        training["facing"] = facing_of(offer.split.points)
    info = ModelInfo(
        architecture="bank",
        config={
            "encoder": asdict(encoding.encoder),
            "recipe": asdict(recipe),
            "balanced": not dataset.benchmark,
        },
        labels=dataset.classes,
        preprocessing=Preprocessing(recipe.points, poses[0]),
        training=training,
    )
    return Draft(info, offer.encoded(rows, poses, encoding))


def _poses_to_encode(
    offer: Offer, rows: np.ndarray, recipe: BankRecipe, encoding: Encoding
) -> list[str]:
    """Both poses, unless the data are large and a sample shows that pose tells nothing."""
    poses, split = ["any", "as-saved"], offer.split
    if len(rows) <= CHOICE_SAMPLE:
        return poses
    sample = rows[choice_sample(split.labels[rows], offer.groups[rows])]
    labels, count = torch.from_numpy(split.labels[sample]), len(offer.dataset.classes)
    by_pose = {p: Examples(encoding.run(split.points, sample, p), labels, count) for p in poses}
    pose = choose(by_pose, recipe.head or "ridge", recipe.size)[0].pose
    # Unlike machines may round their way to unlike choices.
    pose = distributed.gather(pose)[0] if encoding.shared else pose
    return poses[:1] if pose == "any" else poses


def _is_current(path: Path, dataset: Dataset, recipe: BankRecipe) -> bool:
    try:
        info = read_info(path)
    except ModelError:
        return False
    made = [info.training.get(key) for key in ("fingerprint", "version")]
    made += [info.config.get(key) for key in ("recipe", "encoder")]
    wanted = [dataset.fingerprint, __version__, asdict(recipe), asdict(recipe.encoder())]
    # Banks from before copies were recognised have no entry for a fallback.
    return json.dumps(made) == json.dumps(wanted) and "fallback" in info.config


def _lock(path: Path) -> AbstractContextManager[None]:
    """Let one process at a time write the bank at `path`. Its folder gets no lock file."""
    name = f"{_digest(os.path.realpath(path))}.lock"
    return locked(cache_dir() / "banks" / "locks" / name, "building this bank")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
