"""Fetching SigLIP's weights and converting them, once for each user."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pcclass.errors import ModelError, UsageError
from pcclass.models.image_text.siglip import TOWERS
from pcclass.runtime import progress
from pcclass.runtime.extras import require
from pcclass.runtime.files import (
    BLOCK_BYTES,
    StrPath,
    data_dir,
    errors_naming,
    locked,
    readable_size,
    require_space,
)

logger = logging.getLogger(__name__)

REPOSITORY = "google/siglip-base-patch16-224"
REVISION = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
SHA256 = {
    TOKENIZER: "c6e405cb7c670d56636a9402c81023a55bc6c3c53d89cf02b92f5c5005bfe920",
    WEIGHTS: "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
}
DOWNLOAD_BYTES = 815_000_000
INSTALLED_BYTES = 260_000_000
_CONVERSION = 1  # Raise it when the graphs change.
_FILES = (TOKENIZER, *(f"{tower}.{kind}" for tower in TOWERS for kind in ("onnx", "weights")))


def install(source: StrPath | None = None) -> Path:
    """The converted model's folder. If need be, it is made from the hub or the folder `source`."""
    folder = data_dir() / "open" / f"{REVISION[:8]}-{_CONVERSION}"
    if source is not None and not Path(source).is_dir():
        raise UsageError(f"{source} is not a folder: give the one that holds {WEIGHTS}")
    if _is_whole(folder):
        return folder
    for module in ("onnx", "tokenizers", "huggingface_hub"):
        require(module, extra="open", purpose="The model open")
    with locked(folder.with_name("lock"), "installing the model open"):
        if _is_whole(folder):
            return folder
        work = folder.with_name("partial")
        shutil.rmtree(work, ignore_errors=True)  # What a killed run left.
        try:
            (made := work / "made").mkdir(parents=True)
            files = _fetched(work) if source is None else {n: Path(source, n) for n in SHA256}
            with errors_naming(made):
                _convert(files, made)
            shutil.rmtree(folder, ignore_errors=True)
            made.rename(folder)
        finally:
            shutil.rmtree(work, ignore_errors=True)
    return folder


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _FILES)


def _fetched(work: Path) -> dict[str, Path]:
    """The files from Hugging Face's own cache where it has them, and else downloaded to `work`."""
    import huggingface_hub as hub

    cached = {
        name: hub.try_to_load_from_cache(REPOSITORY, name, revision=REVISION) for name in SHA256
    }
    files = {name: Path(path) for name, path in cached.items() if isinstance(path, str)}
    if WEIGHTS not in files:
        logger.info(
            "The model open needs %s (Apache-2.0) from Hugging Face, once:"
            " %s to fetch, %s to keep in %s",
            REPOSITORY,
            readable_size(DOWNLOAD_BYTES),
            readable_size(INSTALLED_BYTES),
            work.parent,
        )
        require_space(work, DOWNLOAD_BYTES + INSTALLED_BYTES, "Installing the model open")
    with progress.task("Downloading", DOWNLOAD_BYTES, "bytes") as task:

        class Bar(hub.utils.tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"disable": True})

            def update(self, n: float | None = 1) -> None:
                task.advance(n or 0)

        for name in (name for name in SHA256 if name not in files):
            with _one_line_on_failure():
                # The download alone would retry a dead or silent server for up to six minutes.
                address = hub.hf_hub_url(REPOSITORY, name, revision=REVISION)
                hub.get_hf_file_metadata(address, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
                path = hub.hf_hub_download(
                    REPOSITORY, name, revision=REVISION, cache_dir=work / "hub", tqdm_class=Bar
                )
            files[name] = Path(str(path))
    return files


@contextmanager
def _one_line_on_failure() -> Iterator[None]:
    """Silence the client, which logs every retry, and turn its errors into ours."""
    client = logging.getLogger("huggingface_hub")
    level = client.level
    client.setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # Those of the client, of its HTTP library, and of the disk.
        cause = " ".join(str(error.__cause__ or error).partition("\n")[0].split())
        raise ModelError(
            f"cannot fetch {REPOSITORY} from Hugging Face ({cause}). Try again, or save its"
            f" {WEIGHTS} and {TOKENIZER} in a folder: pcclass download open --from FOLDER"
        ) from error
    finally:
        client.setLevel(level)


def _convert(files: dict[str, Path], folder: Path) -> None:
    from pcclass.models.image_text.conversion import save_tower

    with progress.task("Converting the model", len(files) + len(TOWERS)) as task:
        for name, path in files.items():
            if not path.is_file():
                raise ModelError(f"{path.parent} lacks {name}, a file of {REPOSITORY}")
            if _sha256(path) != SHA256[name]:  # The built-in names suit these weights alone.
                raise ModelError(f"{path} is cut short, or is not that of {REPOSITORY}")
            task.advance()
        shutil.copyfile(files[TOKENIZER], folder / TOKENIZER)
        for tower in TOWERS:
            save_tower(files[WEIGHTS], tower, folder)
            task.advance()


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
