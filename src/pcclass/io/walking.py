"""Walking a folder, and knowing the files that lie among 3D files without being objects."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from pcclass.io.formats import is_supported

_HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN", re.DOTALL)
LABEL_TABLE = re.compile(r"(labels?|annotations)\.[ct]sv", re.IGNORECASE)
_SIDE_FILE = re.compile(
    r"""
    .*\.(mtl|png|jpe?g|bmp|tga|tiff?|gif|webp|dds|ktx2?|exr|hdr|psd|svg  # materials and pictures
        |md|rst|pdf|html?|docx?|xlsx?|ods|url|log|jsonl?|xml|ya?ml|toml|ini|py|ipynb|sh
        |lax|prj|bak|safetensors|checkpoint|onnx)
    |(read_?me.*|(licen[cs]e|credits|attribution|changelog)\b.*|copying|notice|notes|sources?)\.txt
    |(classes|class_?names|(.*_)?shape_names|labels|columns|filelist|(train|val|test)_files)\.txt
    |(index|manifest|metadata)\.[ct]sv
    |read_?me|licen[cs]e|copying|notice|thumbs\.db|icon\r|.*~
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_BUFFER_SUFFIXES = (".bin", ".glbin", ".glbuf")
_BROKEN_LINK = "a link to nothing"
_FOLDER_LINK = "a link to a folder"
_SPECIAL = "not a regular file"


class Found(NamedTuple):
    """A file under a folder, or something there that `fault` keeps from being read."""

    path: str
    folders: tuple[str, ...]  # Those between the root and the file.
    name: str
    is_side_file: bool = False  # A material, picture, note or list, or a glTF file's buffer.
    fault: str | None = None

    @property
    def is_input(self) -> bool:
        """Whether to read it as an object. What is broken counts, so that its fault is told."""
        if self.fault not in (None, _BROKEN_LINK):
            return self.fault not in (_SPECIAL, _FOLDER_LINK)
        return is_supported(self.name) and not self.is_side_file


def walk(root: str, *, follow_links: bool = True) -> Iterator[Found]:
    """Everything under `root` that is not hidden, in name order, as it is found.

    `follow_links` is about links to folders. One that leads back up is left out.
    """
    return _walk(root, (), frozenset(), frozenset(), follow_links)


def _walk(
    folder: str,
    folders: tuple[str, ...],
    above: frozenset[tuple[int, int]],
    buffers: frozenset[str],
    follow_links: bool,
) -> Iterator[Found]:
    try:
        status = os.stat(folder)
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        with os.scandir(folder) as listing:
            entries = [(as_text(e.name), e) for e in listing if not is_hidden(e.name)]
    except OSError as error:
        if not folders:
            raise
        yield Found(folder, folders[:-1], folders[-1], fault=error.strerror)
        return
    scenes = [entry.path for name, entry in entries if name.lower().endswith(".gltf")]
    if scenes and any(os.path.isdir(entry) for _, entry in entries):
        buffers = buffers.union(*map(gltf_buffers, scenes))
    for name, entry in sorted(entries, key=lambda item: item[0]):
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
        except OSError:  # Links that lead in a circle.
            is_folder = is_file = False
        if is_folder and (follow_links or not entry.is_symlink()):
            yield from _walk(
                entry.path, (*folders, name), above | {identity}, buffers, follow_links
            )
            continue
        # Being beside a glTF file is enough: a damaged one no longer names its buffer.
        is_buffer = name.lower().endswith(_BUFFER_SUFFIXES) and (
            bool(scenes) or os.path.normpath(entry.path) in buffers
        )
        fault = None
        if not is_file:
            fault = (
                _FOLDER_LINK if is_folder else _SPECIAL if os.path.exists(entry) else _BROKEN_LINK
            )
        yield Found(entry.path, folders, name, is_buffer or is_side_file(name), fault)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and archivers leave behind."""
    return bool(_HIDDEN.fullmatch(name))


def is_side_file(name: str) -> bool:
    """Whether a file is, by its name, a material, a picture, a note or a list."""
    return bool(_SIDE_FILE.fullmatch(name) or LABEL_TABLE.fullmatch(name))


def as_text(name: str) -> str:
    """A file or class name in one spelling on every system, and fit to print or store."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def gltf_buffers(path: str) -> list[str]:
    """The files that hold a glTF file's geometry; none for any other file."""
    if not path.lower().endswith(".gltf"):
        return []
    try:
        with open(path, "rb") as file:
            uris = [buffer.get("uri", "data:") for buffer in json.load(file)["buffers"]]
        names = [unquote(uri) for uri in uris if not uri.startswith("data:")]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []  # Reading the file names its fault.
    return [os.path.normpath(os.path.join(os.path.dirname(path), name)) for name in names]
