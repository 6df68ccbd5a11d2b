"""glTF 2.0 and GLB."""

from collections.abc import Iterator

import numpy as np

from pcclass.io.formats.gltf_buffers import Asset, Json
from pcclass.io.meshes import Part, fan, scene_shape, separate_triangles, strip, transform, walk
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require

_FACES_BY_MODE = {4: separate_triangles, 5: strip, 6: fan}
_PLACEMENT = ("translation", "rotation", "scale")


def read(source: OpenFile) -> Iterator[Shape]:
    """The default scene as a viewer would first show it. The format is Y-up."""
    asset = Asset(source)

    def placed(nodes: list[int]) -> list[tuple[int, np.ndarray]]:
        return [(index, _matrix(asset.item("nodes", index))) for index in nodes]

    def children(index: int) -> list[tuple[int, np.ndarray]]:
        return placed(asset.item("nodes", index).get("children", []))

    uses = list(walk(placed(_scene_roots(asset)), children))
    # Joints need not be part of the scene.
    world = dict(walk(placed(_parentless(asset)), children)) if "skins" in asset.document else {}
    parts: dict[tuple[int, int | None], list[Part]] = {}
    scene: list[tuple[Part, np.ndarray]] = []
    for index, matrix in uses:
        node = asset.item("nodes", index)
        if "mesh" not in node:
            continue
        key = node["mesh"], node.get("skin")
        if key not in parts:
            joints = _joints(asset, node["skin"], world) if "skin" in node else None
            parts[key] = _mesh_parts(asset, node["mesh"], joints)
        # Joints place a skinned mesh in the world; its own node's transform is ignored.
        for copy in [np.eye(4)] if "skin" in node else _instances(asset, node, matrix):
            scene += [(part, copy) for part in parts[key]]
            limits.check(len(scene), limits.PLACED_PARTS, "nodes in a scene")
    if not uses:
        meshes = range(len(asset.document.get("meshes", [])))
        scene = [(part, np.eye(4)) for mesh in meshes for part in _mesh_parts(asset, mesh, None)]
    yield scene_shape(scene, "y")


def _scene_roots(asset: Asset) -> list[int]:
    scenes = asset.document.get("scenes")
    chosen = asset.item("scenes", asset.document.get("scene", 0)) if scenes else {}
    return chosen.get("nodes") or _parentless(asset)


def _parentless(asset: Asset) -> list[int]:
    nodes = asset.document.get("nodes", [])
    return sorted(set(range(len(nodes))) - {c for node in nodes for c in node.get("children", ())})


def _matrix(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    return transform(**{name: node[name] for name in _PLACEMENT if name in node})


def _instances(asset: Asset, node: Json, matrix: np.ndarray) -> list[np.ndarray]:
    attributes = node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})
    columns = {
        n: asset.accessor(attributes[n.upper()]) for n in _PLACEMENT if n.upper() in attributes
    }
    if not columns:
        return [matrix]
    limits.check(max(map(len, columns.values())), limits.PLACED_PARTS, "nodes in a scene")
    return [
        matrix @ transform(**dict(zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    ]


def _joints(asset: Asset, skin_index: int, world: dict[int, np.ndarray]) -> np.ndarray:
    """Each joint's (4, 4) transform from the mesh's bind pose to the world."""
    skin = asset.item("skins", skin_index)
    joints = np.array([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" not in skin:
        return joints
    unbind = asset.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).transpose(0, 2, 1)
    return joints @ unbind[: len(joints)]


def _mesh_parts(asset: Asset, index: int, joints: np.ndarray | None) -> list[Part]:
    mesh, parts = asset.item("meshes", index), []
    for primitive in mesh.get("primitives", ()):
        if "POSITION" not in primitive["attributes"]:
            continue
        wanted = ("POSITION",) if joints is None else ("POSITION", "JOINTS_", "WEIGHTS_")
        attributes, corners = _attributes(asset, primitive, wanted)
        vertices = attributes["POSITION"][:, :3]
        for weight, target in zip(
            mesh.get("weights", ()), primitive.get("targets", ()), strict=False
        ):
            if weight and "POSITION" in target:
                vertices = vertices + float(weight) * asset.accessor(target["POSITION"])
        if joints is not None and "JOINTS_0" in attributes:
            vertices = _skinned(vertices, attributes, joints)
        faces = _FACES_BY_MODE.get(primitive.get("mode", 4))
        if faces is None:
            parts.append(Part(vertices if corners is None else vertices[corners]))
        else:
            parts.append(
                Part(vertices, [faces(np.arange(len(vertices)) if corners is None else corners)])
            )
    return parts


def _attributes(
    asset: Asset, primitive: Json, wanted: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The attributes whose names begin as `wanted`, and the indices if there are any."""
    accessors = {name: i for name, i in primitive["attributes"].items() if name.startswith(wanted)}
    draco = primitive.get("extensions", {}).get("KHR_draco_mesh_compression")
    if draco is None or "bufferView" in asset.item("accessors", accessors["POSITION"]):
        corners = asset.accessor(primitive["indices"]).ravel() if "indices" in primitive else None
        return {name: asset.accessor(index) for name, index in accessors.items()}, corners
    decode = require("DracoPy", extra="formats", purpose="reading Draco-compressed glTF").decode
    mesh = decode(bytes(asset.view(draco["bufferView"])))
    attributes = {
        name: asset.normalised(
            i, mesh.get_attribute_by_unique_id(draco["attributes"][name])["data"]
        )
        for name, i in accessors.items()
    }
    return attributes, np.ravel(mesh.faces) if hasattr(mesh, "faces") else None


def _skinned(
    vertices: np.ndarray, attributes: dict[str, np.ndarray], joints: np.ndarray
) -> np.ndarray:
    moved, total = np.zeros(vertices.shape), np.zeros((len(vertices), 1))
    for name in filter(lambda name: name.startswith("JOINTS_"), attributes):
        weights = attributes[name.replace("JOINTS", "WEIGHTS")]
        for joint, weight in zip(attributes[name].T, weights.T[:, :, None], strict=True):
            matrices = joints.take(joint.astype(np.intp), axis=0, mode="clip")
            moved += weight * (
                np.einsum("nij,nj->ni", matrices[:, :3, :3], vertices) + matrices[:, :3, 3]
            )
            total += weight
    return moved / total
