"""One chair, written by hand in each format, and checks that a file gives it back."""

import base64
import io
import json
import struct
import zipfile

import numpy as np
import shapes

from pcclass.io import read_points

VERTICES, TRIANGLES = shapes.mesh("chair")
VERTICES = VERTICES.round(5)
# Each box has its six first triangles, and then the six that complete its quads.
QUADS = np.concatenate([np.c_[box[:6], box[6:, 2]] for box in TRIANGLES.reshape(-1, 12, 3)])
POINTS = shapes.cloud("chair", 120).round(5)
UTM = np.array([500_000.0, 5_400_000.0, 300.0])
Z_UP = VERTICES[:, [0, 2, 1]] * [1, -1, 1]


def assert_points(path, expected=POINTS, tolerance=1e-6):
    """The file holds exactly these points, in this order."""
    found = read_points(path, 2 * len(expected))
    np.testing.assert_allclose(found, np.tile(expected, (2, 1)), rtol=0, atol=tolerance)


def assert_surface(path, vertices=VERTICES, tolerance=1e-5):
    """Samples lie on the chair's boxes, and each height gets its share by area."""
    found = read_points(path, 2000)
    boxes = vertices.reshape(-1, 8, 3)
    outside = np.maximum(boxes.min(1) - found[:, None], found[:, None] - boxes.max(1)).max(2)
    assert np.abs(outside).min(axis=1).max() < tolerance
    truth = shapes.cloud("chair", 20_000) + vertices[0] - VERTICES[0]
    for axis in range(3):
        for cut in truth[:, axis].min() + np.ptp(truth[:, axis]) * np.array([0.21, 0.44, 0.77]):
            assert abs((found[:, axis] < cut).mean() - (truth[:, axis] < cut).mean()) < 0.03


def rows(array, template):
    return "".join(template.format(*row) + "\n" for row in np.asarray(array).tolist())


def obj(vertices=VERTICES, faces=TRIANGLES):
    return rows(vertices, "v {} {} {}") + rows(faces + 1, "f" + " {}" * faces.shape[1])


def counted(faces):
    return "".join(f"{len(face)} {' '.join(map(str, face))}\n" for face in faces)


def off(faces=TRIANGLES):
    return f"OFF\n{len(VERTICES)} {len(faces)} 0\n{rows(VERTICES, '{} {} {}')}{counted(faces)}"


def ply(vertices=VERTICES, faces=TRIANGLES, order="<", element="face"):
    encoding = {"<": "binary_little_endian", ">": "binary_big_endian", None: "ascii"}[order]
    header = (
        f"ply\nformat {encoding} 1.0\ncomment end_header comes later\n"
        f"element vertex {len(vertices)}\n"
        "property double z\nproperty uchar red\nproperty double x\nproperty double y\n"
        f"element {element} {len(faces)}\nproperty list uchar float texcoord\n"
        "property list int int vertex_indices\nproperty short flags\nend_header\n"
    )
    if order is None:
        lists = "".join(f"2 0.5 0.5 {counted([face]).strip()} 7\n" for face in faces)
        return (header + rows(vertices, "{2} 9 {0} {1}") + lists).encode()
    body = [struct.pack(order + "dBdd", z, 9, x, y) for x, y, z in vertices]
    body += [struct.pack(f"{order}B2fi{len(f)}ih", 2, 0.5, 0.5, len(f), *f, 7) for f in faces]
    return header.encode() + b"".join(body)


def binary_stl(header=b"solid chair", count=None):
    facets = [struct.pack("<12fH", 0, 0, 0, *t.ravel(), 0) for t in VERTICES[TRIANGLES]]
    return (
        header.ljust(80)
        + struct.pack("<I", len(facets) if count is None else count)
        + b"".join(facets)
    )


def text_stl():
    facet = "facet normal 0 0 0\n outer loop\n" + "  vertex {} {} {}\n" * 3 + " endloop\nendfacet"
    return f"solid a vertex\n{rows(VERTICES[TRIANGLES].reshape(-1, 9), facet)}endsolid a vertex\n"


def pcd(encoding):
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS hist x y z\nSIZE 2 4 4 8\nTYPE U F F F\nCOUNT 3 1 1 1\n"
        f"WIDTH {len(POINTS)}\nHEIGHT 1\nPOINTS {len(POINTS)}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + rows(POINTS, "1 2 3 {} {} {}").encode()
    if encoding == "binary":
        return header + b"".join(struct.pack("<3Hffd", 1, 2, 3, *point) for point in POINTS)
    import lzf

    x, y, z = POINTS.T
    data = bytes(6 * len(x)) + x.astype("<f4").tobytes() + y.astype("<f4").tobytes() + z.tobytes()
    packed = lzf.compress(data, 2 * len(data))
    return header + struct.pack("<II", len(packed), len(data)) + packed


def las(compressed, version="1.2", point_format=3):
    import laspy

    header = laspy.LasHeader(version=version, point_format=point_format)
    header.offsets, header.scales = UTM, np.full(3, 1e-5)
    data = laspy.LasData(header)
    data.x, data.y, data.z = (POINTS + UTM).T
    return saved(lambda file: data.write(file, do_compress=compressed))


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array):
    return saved(lambda file: np.save(file, array))


def npz(*arrays, **named):
    return saved(lambda file: np.savez_compressed(file, *arrays, **named))


def hdf5(arrays):
    import h5py

    def write(file):
        with h5py.File(file, "w") as opened:
            opened.update(arrays)

    return saved(write)


class Gltf:
    """A document under construction."""

    def __init__(self):
        self.data = b""
        self.document = {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": []}

    def view(self, data):
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.document["bufferViews"].append(view)
        self.data += data + bytes(-len(data) % 4)
        return len(self.document["bufferViews"]) - 1

    def accessor(self, array, dtype="f4", **more):
        array = np.asarray(array).astype(dtype).reshape(len(array), -1)
        accessor = {
            "bufferView": self.view(array.tobytes()),
            "componentType": {"f4": 5126, "i2": 5122, "u2": 5123, "u1": 5121}[dtype],
            "type": {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[array.shape[1]],
            "count": len(array),
        }
        self.document["accessors"].append(accessor | more)
        return len(self.document["accessors"]) - 1

    def primitive(self, vertices=VERTICES, corners=TRIANGLES, **more):
        attributes = {"POSITION": self.accessor(vertices)}
        return {"attributes": attributes, "indices": self.accessor(np.ravel(corners), "u2")} | more

    def scene(self, primitives=None, nodes=({"mesh": 0},), **more):
        meshes = [{"primitives": primitives or [self.primitive()]}]
        self.document |= {"meshes": meshes, "nodes": nodes, "scenes": [{"nodes": [0]}], **more}
        return self

    def text(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
        return json.dumps(self.document | {"buffers": [{"byteLength": len(self.data), "uri": uri}]})

    def glb(self):
        text = json.dumps(self.document | {"buffers": [{"byteLength": len(self.data)}]}).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.data), b"BIN") + self.data
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def draco_glb():
    import DracoPy

    gltf = Gltf()
    packed = DracoPy.encode(VERTICES, TRIANGLES, quantization_bits=20)
    position = DracoPy.decode(packed).attributes[0]["unique_id"]
    draco = {"bufferView": gltf.view(packed), "attributes": {"POSITION": position}}
    primitive = gltf.primitive(extensions={"KHR_draco_mesh_compression": draco})
    for accessor in gltf.document["accessors"]:
        del accessor["bufferView"]
    return gltf.scene([primitive]).glb()


def collada(vertices=Z_UP, up="Z_UP", faces=None, node="<instance_geometry url='#g'/>", more=""):
    inputs = "<input semantic='NORMAL' offset='0'/><input semantic='VERTEX' offset='1'/>"
    faces = faces or (
        f"<polylist>{inputs}<vcount>{'4 ' * len(QUADS)}</vcount>"
        f"<p>{rows(QUADS.reshape(-1, 1), '0 {}')}</p></polylist>"
    )
    return f"""<?xml version="1.0"?><COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema">
    <asset><up_axis>{up}</up_axis></asset>{more}
    <library_geometries><geometry id="g"><mesh>
    <source id="s"><float_array>{rows(vertices, "{} {} {}")}</float_array></source>
    <vertices><input semantic="POSITION" source="#s"/></vertices>{faces}
    </mesh></geometry></library_geometries>
    <library_visual_scenes><visual_scene id="v"><node id="g">{node}</node></visual_scene>
    </library_visual_scenes><scene><instance_visual_scene url="#v"/></scene></COLLADA>"""


def threemf_object(vertices=Z_UP, triangles=TRIANGLES, attributes='id="1"'):
    points = rows(vertices, '<vertex x="{}" y="{}" z="{}"/>')
    faces = rows(triangles, '<triangle v1="{}" v2="{}" v3="{}"/>')
    mesh = f"<mesh><vertices>{points}</vertices><triangles>{faces}</triangles></mesh>"
    return f"<object {attributes}>{mesh}</object>"


def threemf(objects=None, build='<item objectid="1"/>', members=()):
    def write(file):
        resources = f"<resources>{objects or threemf_object()}</resources>"
        model = f"<model>{resources}<build>{build}</build></model>"
        with zipfile.ZipFile(file, "w") as archive:
            for name, text in {"3D/3dmodel.model": model, **dict(members)}.items():
                archive.writestr(zipfile.ZipInfo(name), text)

    return saved(write)
