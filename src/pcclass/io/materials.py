"""Materials, their images, and finding the files that a 3D file names in its own folder."""

import io
import os
import posixpath
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import numpy as np

from pcclass.runtime import limits

if TYPE_CHECKING:
    from PIL.Image import Image

# Whatever goes wrong in a material costs its colour, and never the file's geometry.
BROKEN = Exception

_LONGEST_SIDE = 1024
_KEPT_PIXELS, _LONGEST_SIDE_AFTER = 1 << 26, 128  # A file's later textures are kept smaller.
_OTHER_FORMATS = ("BMP", "TIFF", "WEBP", "GIF", "DDS", "PPM", "TGA")
_TEXTURE_FOLDERS = ("", "textures/", "texture/", "images/", "maps/")


class Material(NamedTuple):
    """A colour, (3,) sRGB from 0 to 1, times a texture, (H, W, 4) uint8. With neither, grey."""

    colour: np.ndarray | None = None
    texture: np.ndarray | None = None

    def without_uv(self) -> "Material":
        """The material on faces that do not say where its texture lies: its mean colour."""
        if self.texture is None:
            return self
        mean = self.texture[::8, ::8, :3].mean(axis=(0, 1)) / 255
        return Material(mean if self.colour is None else mean * self.colour)


def missing_texture(colour: np.ndarray | None) -> Material:
    """The material whose texture cannot be read. A white or a black beside it was a placeholder."""
    return Material(colour if colour is not None and np.ptp(colour) > 0.02 else None)


def to_srgb(linear: np.ndarray) -> np.ndarray:
    """Linear light as the sRGB values that images hold, from 0 to 1."""
    linear = np.nan_to_num(np.asarray(linear, np.float32)).clip(0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


class Folder:
    """The files in or below a 3D file's folder. A stream has none."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._listings: dict[Path, dict[str, str]] = {}

    def find(self, name: str) -> Path | None:
        """The file that `name` stands for, if it lies inside once links are followed.

        Names are often those of the author's machine: absolute, with backslashes, or in another
        case. So ever shorter endings of the path are tried.
        """
        if self._path is None:
            return None
        for spelt in _spellings(name):
            with suppress(OSError, ValueError, RuntimeError):
                path = self._in_any_case(self._path, spelt).resolve()
                if path.is_relative_to(self._path.resolve()) and path.is_file():
                    return path
        return None

    def read(self, name: str) -> bytes:
        """The bytes of the file that `name` stands for."""
        if (path := self.find(name)) is None:
            raise FileNotFoundError(name)
        limits.check(path.stat().st_size, 4 * limits.TEXTURE_PIXELS, "bytes in a material's file")
        return path.read_bytes()

    def _in_any_case(self, path: Path, name: str) -> Path:
        for step in name.split("/"):
            if not (path / step).exists():
                if path not in self._listings:
                    self._listings[path] = {entry.lower(): entry for entry in os.listdir(path)}
                step = self._listings[path].get(step.lower(), step)
            path /= step
        return path


def _spellings(name: str) -> Iterator[str]:
    for spelt in dict.fromkeys([name.strip('" '), unquote(name)]):
        path = posixpath.normpath(spelt.replace("\\", "/"))
        steps = [step for step in path.split("/") if step not in ("", ".", "..")]
        if steps and len(spelt) < 4096:
            yield from ("/".join(steps[start:]) for start in range(len(steps) - 1))
            yield from (folder + steps[-1] for folder in _TEXTURE_FOLDERS)


class Textures:
    """The images of one file, each decoded once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, np.ndarray | None] = {}
        self._decoded = self._kept = 0

    def get(
        self, key: Hashable, load: Callable[[], bytes], cutoff: float | None = None
    ) -> np.ndarray | None:
        """The image that `load` gives, as (H, W, 4) uint8, or None if it is missing or broken.

        It is opaque without a `cutoff`. With 0 it keeps its alpha; else alpha below it is a hole.
        """
        if (key, cutoff) not in self._known:
            self._known[key, cutoff] = None
            with suppress(BROKEN):
                self._known[key, cutoff] = self._decode(io.BytesIO(load()), cutoff)
        return self._known[key, cutoff]

    def _decode(self, file: IO[bytes], cutoff: float | None) -> np.ndarray:
        longest = _LONGEST_SIDE if self._kept < _KEPT_PIXELS else _LONGEST_SIDE_AFTER
        image = _open_image(file)
        image.draft("RGB", (longest, longest))  # A JPEG can be decoded at a fraction of its size.
        limits.check(image.width * image.height, limits.TEXTURE_PIXELS, "pixels")
        self._decoded += image.width * image.height
        limits.check(self._decoded, 16 * limits.TEXTURE_PIXELS, "pixels")
        if image.mode.startswith("I"):  # Converting would clip 16-bit greys, not scale them.
            image = image.convert("I").point(lambda value: value * (1 / 257))
        if image.mode != "RGB":
            image = image.convert("RGBA")
        if cutoff is None and image.mode != "RGB":
            image = image.convert("RGB")
        if max(image.size) > longest:
            image = image.reduce((-(-image.width // longest), -(-image.height // longest)))
        pixels = np.array(image.convert("RGBA"))
        if cutoff:
            pixels[..., 3] = np.where(pixels[..., 3] < 255 * cutoff, 0, 255)
        self._kept += image.width * image.height
        return pixels


def _open_image(file: IO[bytes]) -> "Image":
    from PIL import Image, JpegImagePlugin, PngImagePlugin

    # `Image.open` would warn of a large JPEG, of which only a fraction will be decoded.
    for opener in PngImagePlugin.PngImageFile, JpegImagePlugin.JpegImageFile:
        with suppress(SyntaxError):
            file.seek(0)
            return opener(file)
    return Image.open(file, formats=_OTHER_FORMATS)
