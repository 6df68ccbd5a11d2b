"""A glTF's document and the binary data that it refers to."""

import base64
import json
import re
import struct
from typing import Any
from urllib.parse import unquote

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.lines import decoded
from pcclass.io.materials import Folder
from pcclass.io.opening import OpenFile
from pcclass.runtime import limits

Json = dict[str, Any]
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
# The extensions that are followed, and those that say nothing about geometry.
_UNDERSTOOD = re.compile(
    r"KHR_(draco_mesh_compression|mesh_quantization|node_visibility|techniques_webgl|blend)"
    r"|EXT_mesh_gpu_instancing|CESIUM_RTC"
    r"|(KHR|EXT|MSFT|ADOBE)_(materials|texture|lights|packing|xmp|animation)(_\w+)?"
)


class Asset:
    """An opened .gltf or .glb. Buffers and images are loaded when first needed."""

    def __init__(self, source: OpenFile) -> None:
        self._folder = source.folder
        self._buffers: dict[int, memoryview] = {}
        limits.check(source.size, limits.LOADED_BYTES, "bytes in a file of this format")
        data = memoryview(source.file.read())
        text, self._binary = _chunks(data) if data[:4] == b"glTF" else (data, None)
        try:
            self.document: Json = json.loads(decoded(bytes(text)).rstrip("\0"), strict=False)
        except ValueError:
            raise ReadError("the file is cut short or is not glTF: it is no whole JSON") from None
        if not isinstance(self.document, dict):
            raise ReadError("the file is JSON, but not glTF")
        if not isinstance(self.document.get("meshes", []), list):
            raise ReadError("glTF 1.0 is not supported; convert it to 2.0 with gltf-pipeline")
        for name in self.document.get("extensionsRequired", ()):
            if "meshopt" in name:
                raise ReadError(
                    "meshopt compression is not supported; undo it: `gltf-transform copy`"
                )
            if not _UNDERSTOOD.fullmatch(name):
                raise ReadError(
                    f"the file requires the glTF extension {name[:60]!r}, which is not supported; "
                    "export it without"
                )

    def item(self, kind: str, index: int) -> Json:
        """An entry of one of the document's lists."""
        if not 0 <= index < len(self.document.get(kind, ())):
            raise ReadError(f"the file is damaged: it refers to {kind}[{index}], which it lacks")
        return self.document[kind][index]

    def view(self, index: int) -> memoryview:
        """The bytes of a buffer view."""
        view = self.item("bufferViews", index)
        buffer, start = self._buffer(view["buffer"]), view.get("byteOffset", 0)
        limits.check_promise(start + view["byteLength"], len(buffer), "a buffer view")
        return buffer[start : start + view["byteLength"]]

    def image(self, index: int) -> bytes:
        """The bytes of an image's file."""
        image = self.item("images", index)
        if "bufferView" in image:
            return bytes(self.view(image["bufferView"]))
        uri = image["uri"]
        return self._load(uri) if uri.startswith("data:") else Folder(self._folder).read(uri)

    def accessor(self, index: int) -> np.ndarray:
        """An accessor's values, (count, width), with sparse changes and normalisation applied."""
        accessor = self.item("accessors", index)
        count, width = accessor["count"], _WIDTHS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._values(accessor, accessor["componentType"], count, width)
        else:
            limits.check(count * width * 4, limits.EXPANSION_FREE_BYTES, "bytes of implied zeros")
            values = np.zeros((count, width), _COMPONENTS[accessor["componentType"]])
        if sparse := accessor.get("sparse"):
            rows, changes = sparse["indices"], sparse["count"]
            values = values.copy()
            values[self._values(rows, rows["componentType"], changes, 1)[:, 0]] = self._values(
                sparse["values"], accessor["componentType"], changes, width
            )
        return self.normalised(index, values)

    def normalised(self, index: int, values: np.ndarray) -> np.ndarray:
        """Whole `values` as the fractions that they stand for, if their accessor says so."""
        accessor = self.item("accessors", index)
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _values(self, place: Json, component: int, count: int, width: int) -> np.ndarray:
        dtype, data = np.dtype(_COMPONENTS[component]), self.view(place["bufferView"])
        row = width * dtype.itemsize
        stride = max(self.item("bufferViews", place["bufferView"]).get("byteStride", 0), row)
        start = place.get("byteOffset", 0)
        limits.check_promise(start + (count - 1) * stride + row, len(data), f"{count:,} values")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.item("buffers", index).get("uri")
            if uri is None and self._binary is None:
                raise ReadError("the file is cut short: its binary data are missing")
            self._buffers[index] = memoryview(self._load(uri) if uri else self._binary or b"")
        return self._buffers[index]

    def _load(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(unquote(uri.partition(",")[2]) + "==")
        if re.match(r"[a-zA-Z][\w+.-]+:|//", uri):
            raise ReadError(f"the buffer is a URL, which is not fetched: {uri[:100]}")
        name = unquote(uri).replace("\\", "/")
        if self._folder is None:
            raise ReadError(f"the buffer file {name} cannot be found from a stream; give a path")
        # Some exporters do not escape a % in the name.
        paths = [(self._folder / spelt).resolve() for spelt in (name, uri)]
        if not all(path.is_relative_to(self._folder.resolve()) for path in paths):
            raise ReadError(f"the buffer {name} lies outside the file's folder, and is not read")
        for path in *paths, Folder(self._folder).find(name):
            if path and path.is_file():
                limits.check(path.stat().st_size, limits.LOADED_BYTES, "bytes in a buffer")
                return path.read_bytes()
        raise ReadError(f"the buffer file {name} is missing")


def _chunks(data: memoryview) -> tuple[memoryview, memoryview | None]:
    """The JSON and the binary chunk of a GLB."""
    limits.check_promise(20, len(data), "a document")
    version, length, text_length = struct.unpack_from("<III", data, 4)
    if version != 2:
        raise ReadError(f"glTF {version} is not supported; convert it to 2.0 with gltf-pipeline")
    limits.check_promise(length, len(data), f"{length:,} bytes")
    end = 20 + text_length
    return data[20:end], data[end + 8 :] if data[end + 4 : end + 8] == b"BIN\0" else None
