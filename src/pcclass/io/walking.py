"""Files that lie among 3D files without being objects."""

import json
import os
import re
from urllib.parse import unquote

_HIDDEN = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN", re.DOTALL)
LABEL_TABLE = re.compile(r"(labels?|annotations)\.[ct]sv", re.IGNORECASE)
_SIDE_FILE = re.compile(
    r"""
    .*\.(mtl|png|jpe?g|bmp|tga|tiff?|gif|webp|dds|ktx2?|exr|hdr|psd|svg  # materials and pictures
        |md|rst|pdf|html?|docx?|xlsx?|ods|url|log|jsonl?|xml|ya?ml|toml|ini|py|ipynb|sh
        |lax|prj|bak|safetensors|checkpoint|onnx)
    |(read_?me.*|licen[cs]e|copying|notice|credits|attribution|notes|sources?|changelog)\.txt
    |(classes|class_names|shape_names|(train|val|test)_files)\.txt
    |(index|manifest|metadata)\.[ct]sv
    |read_?me|licen[cs]e|copying|notice|thumbs\.db|icon\r|.*~
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that systems and archivers leave behind."""
    return bool(_HIDDEN.fullmatch(name))


def is_side_file(name: str) -> bool:
    """Whether a file is, by its name, a material, a picture, a note or a list."""
    return bool(_SIDE_FILE.fullmatch(name) or LABEL_TABLE.fullmatch(name))


def buffers_among(paths: list[str]) -> set[str]:
    """Those of `paths` that belong to a glTF file, and are no clouds of their own."""
    scenes = [path for path in paths if path.lower().endswith(".gltf")]
    folders = {os.path.dirname(scene) for scene in scenes}
    binaries = {path for path in paths if path.lower().endswith((".bin", ".glbin", ".glbuf"))}
    # Being beside a glTF file is enough: a damaged one no longer names its buffer.
    buffers = {path for path in binaries if os.path.dirname(path) in folders}
    if buffers != binaries:
        buffers.update(buffer for scene in scenes for buffer in gltf_buffers(scene))
    return buffers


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
