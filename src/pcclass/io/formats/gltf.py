"""glTF 2.0 and GLB."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.io.formats.gltf_buffers import Asset, Json
from pcclass.io.formats.gltf_materials import Materials
from pcclass.io.materials import BROKEN
from pcclass.io.meshes import (
    Paint,
    Part,
    fan,
    scene_shape,
    separate_triangles,
    strip,
    transform,
    walk,
)
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Shape
from pcclass.runtime import limits
from pcclass.runtime.extras import require

_FACES_BY_MODE = {4: separate_triangles, 5: strip, 6: fan}
_PLACEMENT = ("translation", "rotation", "scale")


def read(source: OpenFile) -> Iterator[Shape]:
    """The default scene as a viewer would first show it. The format is Y-up."""
    asset = Asset(source)
    materials = Materials(asset) if source.attributes else None

    def placed(nodes: list[int]) -> list[tuple[int, np.ndarray]]:
        return [(index, _matrix(asset.item("nodes", index))) for index in nodes]

    def shown(nodes: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
        return [use for use in nodes if _is_visible(asset.item("nodes", use[0]))]

    def children(index: int) -> list[tuple[int, np.ndarray]]:
        return placed(asset.item("nodes", index).get("children", []))

    uses = list(walk(shown(placed(_scene_roots(asset))), lambda index: shown(children(index))))
    # Joints need not be part of the scene.
    world = dict(walk(placed(_parentless(asset)), children)) if "skins" in asset.document else {}
    parts: dict[tuple[int, int | None, str], list[Part]] = {}
    scene: list[tuple[Part, np.ndarray]] = []
    for index, matrix in uses:
        node = asset.item("nodes", index)
        if "mesh" not in node:
            continue
        key = node["mesh"], node.get("skin"), str(node.get("weights"))
        if key not in parts:
            joints = _joints(asset, node["skin"], world) if "skin" in node else None
            parts[key] = _mesh_parts(asset, node, joints, materials)
        named = parts[key]
        if materials:
            name = node.get("name") or asset.item("meshes", node["mesh"]).get("name")
            named = [replace(part, name=str(name) if name else None) for part in named]
        # Joints place a skinned mesh in the world; its own node's transform is ignored.
        for copy in [np.eye(4)] if "skin" in node else _instances(asset, node, matrix):
            scene += [(part, copy) for part in named]
            limits.check(len(scene), limits.PLACED_PARTS, "nodes in a scene")
    if not asset.document.get("nodes"):
        for mesh in range(len(asset.document.get("meshes", []))):
            scene += [(p, np.eye(4)) for p in _mesh_parts(asset, {"mesh": mesh}, None, materials)]
    yield scene_shape(scene, "y")


def _scene_roots(asset: Asset) -> list[int]:
    scenes = asset.document.get("scenes")
    chosen = asset.item("scenes", asset.document.get("scene", 0)) if scenes else {}
    return chosen.get("nodes") or _parentless(asset)


def _parentless(asset: Asset) -> list[int]:
    nodes = asset.document.get("nodes", [])
    return sorted(set(range(len(nodes))) - {c for node in nodes for c in node.get("children", ())})


def _is_visible(node: Json) -> bool:
    return node.get("extensions", {}).get("KHR_node_visibility", {}).get("visible", True)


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


def _mesh_parts(
    asset: Asset, node: Json, joints: np.ndarray | None, materials: Materials | None
) -> list[Part]:
    mesh, parts = asset.item("meshes", node["mesh"]), []
    for primitive in mesh.get("primitives", ()):
        if "POSITION" not in primitive["attributes"]:
            continue
        faces_of = _FACES_BY_MODE.get(primitive.get("mode", 4))
        needed = ("POSITION",) if joints is None else ("POSITION", "JOINTS_", "WEIGHTS_")
        wanted = materials.attributes(primitive) if materials else ()
        if materials and not faces_of:
            wanted += "NORMAL", "_"  # An underscore begins the name of a program's own field.
        attributes, corners = _attributes(asset, primitive, needed, wanted)
        vertices = attributes["POSITION"][:, :3]
        weights = node.get("weights") or mesh.get("weights", ())
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                vertices = vertices + float(weight) * asset.accessor(target["POSITION"])
        if joints is not None and "JOINTS_0" in attributes:
            vertices = _skinned(vertices, attributes, joints)
        paint = materials.paint(primitive, attributes) if materials else None
        if faces_of:
            faces = faces_of(np.arange(len(vertices)) if corners is None else corners)
            parts.append(Part(vertices, [faces._replace(paint=paint)]))
        else:
            cloud = Cloud(vertices, _point_fields(attributes, paint) if paint else {})
            cloud = cloud if corners is None else cloud.take(corners)
            parts.append(Part(cloud.points, attributes=cloud.attributes))
    return parts


def _point_fields(attributes: dict[str, np.ndarray], paint: Paint) -> dict[str, np.ndarray]:
    fields = {
        name: values[:, 0] if values.shape[1] == 1 else values
        for name, values in attributes.items()
        if name.startswith("_")
    }
    if "NORMAL" in attributes:
        fields["normal"] = attributes["NORMAL"]
    if paint.colours is not None:
        fields["colour"] = paint.colours.values
    elif (colour := paint.materials[0].without_uv().colour) is not None:
        fields["colour"] = np.tile(colour, (len(attributes["POSITION"]), 1))
    return fields


def _attributes(
    asset: Asset, primitive: Json, needed: tuple[str, ...], wanted: tuple[str, ...]
) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The attributes whose names begin as `needed` or `wanted`, and the indices if there are any.

    One that is only wanted is left out if it is broken.
    """
    accessors = primitive["attributes"]
    draco = primitive.get("extensions", {}).get("KHR_draco_mesh_compression")
    if draco is None or "bufferView" in asset.item("accessors", accessors["POSITION"]):
        mesh = None
        corners = asset.accessor(primitive["indices"]).ravel() if "indices" in primitive else None
    else:
        decode = require("DracoPy", extra="formats", purpose="reading Draco-compressed glTF").decode
        mesh = decode(bytes(asset.view(draco["bufferView"])))
        corners = np.ravel(mesh.faces) if hasattr(mesh, "faces") else None

    def values(name: str) -> np.ndarray:
        if mesh is None or name not in draco["attributes"]:
            return asset.accessor(accessors[name])
        unpacked = mesh.get_attribute_by_unique_id(draco["attributes"][name])["data"]
        return asset.normalised(accessors[name], unpacked)

    attributes = {name: values(name) for name in accessors if name.startswith(needed)}
    for name in (name for name in accessors if name.startswith(wanted)):
        with suppress(BROKEN):
            if len(found := values(name)) == len(attributes["POSITION"]):
                attributes[name] = found
    return attributes, corners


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
