"""Which reader a file needs, by its content first and its name second."""

import os
import re
from pathlib import PurePath

from pcclass.errors import ReadError, UsageError
from pcclass.runtime.files import StrPath

HEAD_BYTES = 512

# Extension -> module in pcclass.io.formats.
READERS = {
    **{name: name for name in ("obj", "off", "ply", "stl", "pcd", "e57", "npy", "npz")},
    **dict.fromkeys(("gltf", "glb"), "gltf"),
    **dict.fromkeys(("las", "laz"), "las"),
    **dict.fromkeys(("h5", "hdf5"), "hdf5"),
    **dict.fromkeys(("xyz", "xyzn", "xyzrgb", "txt", "csv", "tsv", "pts", "asc"), "table"),
    "dae": "collada",
    "3mf": "threemf",
    "bin": "kitti",
}

_SIGNATURES = {
    "ply": rb"(?i:ply)[ \t]*[\r\n]",
    "gltf": rb"glTF[\x01\x02]\0\0\0",
    "las": rb"LASF",
    "e57": rb"ASTM-E57",
    "npy": rb"\x93NUMPY",
    "hdf5": rb"\x89HDF\r\n",
    "stl": rb"(?i)\s*solid\b[^\r\n]*\s+facet\s+normal",
    "pcd": rb"# \.PCD v",
    "off": rb"C?N?OFF\s+\d+[ \t]+\d+[ \t]+\d+\s",
}

_CONVERT_MESH = "export it as GLB, OBJ or STL, for example from Blender"
_CONVERT_CAD = "export it as STL or OBJ from a CAD program such as FreeCAD"
_CONVERT_SCAN = "export it as PLY, LAZ or E57, for example from CloudCompare"
_ADVICE = {
    **dict.fromkeys(
        ("fbx", "blend", "3ds", "max", "ma", "mb", "c4d", "skp", "wrl", "x3d", "abc", "drc"),
        _CONVERT_MESH,
    ),
    **dict.fromkeys(
        ("usd", "usda", "usdc", "usdz", "x3db", "x3dv", "x3dz", "vrml", "amf", "vox", "lwo", "u3d"),
        _CONVERT_MESH,
    ),
    **dict.fromkeys(("splat", "ksplat", "spz", "sog"), "convert the splats to PLY"),
    **dict.fromkeys(("zae", "kmz"), "unpack it, and give the .dae inside"),
    **dict.fromkeys(
        ("step", "stp", "iges", "igs", "3dm", "dwg", "dxf", "sldprt", "f3d", "fcstd", "ifc"),
        _CONVERT_CAD,
    ),
    **dict.fromkeys(("ptx", "rcp", "rcs", "fls", "vtk", "vtp"), _CONVERT_SCAN),
    **dict.fromkeys(("zip", "7z", "rar", "tar", "tgz", "bz2", "xz", "zst"), "unpack it first"),
    **dict.fromkeys(("xlsx", "xls", "ods", "parquet"), "save it as CSV"),
    **dict.fromkeys(("pt", "pth", "pkl", "mat"), "save the points with numpy.save"),
}

_IMPOSTORS = {
    rb"version https://git-lfs": (
        "this is a Git LFS pointer; the real file was not downloaded (run `git lfs pull`)"
    ),
    rb"(\.\./)*(\.git|/?annex)/(annex/)?objects/": (
        "this is a git-annex pointer; the real file was not downloaded (run `git annex get`)"
    ),
    rb"(?is)\s*(<\?xml[^>]*>\s*)?(<!--((?!-->).)*-->\s*)?"
    rb"<(!doctype html|html|head|body|error)\b"
    rb'|\s*(HTTP/\d|\{\s*"(error|message|detail)"|[45]\d\d:? [a-z ]+\s*$|not found\s*$)': (
        "this is a web page or server reply, not 3D data"
    ),
    rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a|(?s:RIFF....WEBP)|II\*\0\x08|MM\0\*\0": (
        "this is an image, not 3D data"
    ),
    rb"%PDF-": "this is a PDF document, not 3D data",
    rb"\0\x05\x16\x07\0\x02": "this is a macOS metadata file, not 3D data",
    rb"Kaydara FBX|; FBX \d": f"the FBX format is not supported; {_CONVERT_MESH}",
    **{
        signature: f"the {name} format is not supported; {advice}"
        for name, signature, advice in (
            ("X3D", rb"(?s)\s*(<[?!][^>]*>\s*)*<(!DOCTYPE )?X3D\b|#X3D V", _CONVERT_MESH),
            ("AMF", rb"(?s)\s*(<[?!][^>]*>\s*)*<amf\b", _CONVERT_MESH),
            ("VRML", rb"#VRML V", _CONVERT_MESH),
            ("USD", rb"#usda \d|PXR-USDC", _CONVERT_MESH),
            ("Draco", rb"DRACO[\x01\x02]", _CONVERT_MESH),
            ("Rhino", rb"3D Geometry File Format", _CONVERT_CAD),
            ("Esri grid", rb"(?i)\s*ncols\s+\d+\s+nrows\s", "convert it: gdal_translate -of XYZ"),
            ("VTK", rb"# vtk DataFile|\s*(<[?!][^>]*>\s*)*<VTKFile", _CONVERT_SCAN),
        )
    },
    rb"BLENDER[-_\d]": f"Blender projects are not supported; {_CONVERT_MESH}",
    rb"ISO-10303-21": f"the STEP format is not supported; {_CONVERT_CAD}",
    rb"CCB2": f"CloudCompare's own format is not supported; {_CONVERT_SCAN}",
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd": (
        "this is a compressed archive; unpack it first"
    ),
}


def extension(name: StrPath) -> str:
    """The format that a name spells: "obj" for "Chair.OBJ.gz"."""
    return PurePath(os.fspath(name).lower().removesuffix(".gz")).suffix.lstrip(".")


def is_supported(path: StrPath) -> bool:
    """Whether the name of `path` is that of a format that can be read."""
    return extension(path) in READERS


def checked_format(format: str) -> str:
    """The extension that a user's `format`, such as ".PLY" or "obj.gz", stands for."""
    spelt = extension(f"name.{format}")
    if spelt not in READERS:
        raise UsageError(f"unknown format {format!r}; choose from {', '.join(sorted(READERS))}")
    return spelt


def choose_reader(head: bytes, spelt: str) -> str:
    """The reader for a file that begins with `head` and has the extension `spelt`."""
    head = head.removeprefix(b"\xef\xbb\xbf")
    # A binary STL begins with 80 bytes of free text, which may name the format it came from.
    if spelt == "stl" and re.match(rb"(?s)(?=.{83}\0)[\s -~]{20}", head):
        return "stl"
    for reader, signature in _SIGNATURES.items():
        if re.match(signature, head):
            return reader
    for signature, message in _IMPOSTORS.items():
        if re.match(signature, head):
            raise ReadError(message)
    if spelt in _ADVICE:
        raise ReadError(f"the .{spelt} format is not supported; {_ADVICE[spelt]}")
    if head.startswith(b"PK\3\4") and spelt not in ("3mf", "npz"):
        if spelt == "npy":
            return "npz"
        raise ReadError("this is a ZIP archive; unpack it first")
    if spelt not in READERS:
        problem = f"the .{spelt} format is not supported" if spelt else "the format is unknown"
        raise ReadError(f"{problem}; if the file is one of {', '.join(READERS)}, use --format")
    return READERS[spelt]
