"""What in a file is the object, and what is not."""

import io
import struct
import zipfile

import chair_files as chair
import laspy
import numpy as np
import pytest
import shapes
from chair_files import POINTS, TRIANGLES, VERTICES, Z_UP, Gltf, rows
from laspy.vlrs.known import WktCoordinateSystemVlr
from laspy.vlrs.vlrlist import VLRList

from pcclass.io import read_cloud, read_points

MARKER = np.array([[3, 0, 0], [3, 1, 0], [3, 0, 1]])
WITH_MARKER = np.r_[MARKER, POINTS]
DEGREES = POINTS * 100 / [111_320 * np.cos(np.radians(47)), 111_320, 1] + [8, 47, 400]
NOISE = np.random.default_rng(0).uniform(-1, 1, (40, 3))


def points_and_marker():
    gltf = Gltf()
    points = {"attributes": {"POSITION": gltf.accessor(POINTS)}, "mode": 0}
    return gltf.scene([gltf.primitive(MARKER, [0, 1, 2]), points]).glb()


def ply(names, table, before=b"", more=""):
    header = f"ply\nformat binary_little_endian 1.0\n{more}element vertex {len(table)}\n"
    header += "".join(f"property {name}\n" for name in names)
    return f"{header}end_header\n".encode() + before + table.tobytes()


def las(points, scales=(1e-5,) * 3, records=(), after=(), version="1.4", **fields):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 0)
    header.scales, header.offsets = np.array(scales), points[0].round()
    header.vlrs.extend(records)
    data = laspy.LasData(header)
    data.x, data.y, data.z = points.T
    data.evlrs = VLRList(after) if after else None
    for name, values in fields.items():
        data[name] = values
    return chair.saved(lambda file: data.write(file, do_compress=True))


def splats(opacity):
    names = [f"float {name}" for name in ("x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity")]
    harmonics = np.tile([1.7725, 0, -1.7725], (160, 1))
    return ply(names, np.c_[np.r_[POINTS, NOISE], harmonics, opacity].astype("f4"))


def unchunked_laz():
    """One chunk, without the position of the chunk table before it and the table after it."""
    data = bytearray(las(POINTS, version="1.2"))
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<q", data, start)
    data[data.index(b"laszip encoded") + 52] = 1
    return bytes(data[:start] + data[start + 8 : table])


IS_NOISE = np.arange(160) >= 120
CLOUDS = {
    "marker.glb": points_and_marker(),
    "marker.obj": chair.obj(WITH_MARKER, np.array([[0, 1, 2]])),
    "marker.ply": chair.ply(WITH_MARKER, [[0, 1, 2]]),
    "marker.off": f"OFF\n123 1 0\n{rows(WITH_MARKER, '{} {} {}')}3 0 1 2\n",
    "haze.ply": splats(np.where(IS_NOISE, -4, 2)),
    "withheld.laz": las(np.r_[POINTS, NOISE], withheld=IS_NOISE),
    "old_withheld.laz": las(np.r_[POINTS, NOISE], version="1.2", withheld=IS_NOISE),
    "noise.laz": las(np.r_[POINTS, NOISE], classification=np.where(IS_NOISE, 18, 1)),
    "labelled_7.laz": las(POINTS, classification=np.full(120, 7)),
    "unchunked.laz": unchunked_laz(),
    "bool.ply": ply(
        ["double x", "double y", "double z", "bool seat"],
        np.rec.fromarrays([*POINTS.T, POINTS[:, 1] > 0.4]),
    ),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_only_the_points_of_the_object_are_read(write, any_block_size, name):
    chair.assert_points(write(name, CLOUDS[name]))


def test_a_whole_cloud_keeps_points_that_are_only_classed_as_noise(write):
    assert len(read_cloud(write("a.laz", CLOUDS["noise.laz"])).points) == 160


def test_splats_have_their_colour(write):
    colour = read_cloud(write("a.ply", CLOUDS["haze.ply"])).attributes["colour"]
    np.testing.assert_allclose(colour, [[1, 0.5, 0]] * 120, atol=1e-3)


def test_compressed_splats_are_unpacked(write, any_block_size):
    points = shapes.cloud("chair", 512)
    chunks = points.reshape(2, 256, 3)
    low, high = chunks.min(axis=1, keepdims=True), chunks.max(axis=1, keepdims=True)
    steps = ((chunks - low) / (high - low) * [2047, 1023, 2047]).round().reshape(-1, 3)
    colours = np.where(np.arange(512) < 500, 0xFF3300FF, 0xFF330002)
    table = np.c_[steps @ [1 << 21, 1 << 11, 1], colours].astype("<u4")
    bounds = "".join(f"property float {end}_{axis}\n" for end in ("min", "max") for axis in "xyz")
    names, ranges = ["uint packed_position", "uint packed_color"], np.c_[low, high].astype("<f4")
    cloud = read_cloud(
        write("a.ply", ply(names, table, ranges.tobytes(), f"element chunk 2\n{bounds}"))
    )
    np.testing.assert_allclose(cloud.points, points[:500], atol=1e-3)
    np.testing.assert_allclose(cloud.attributes["colour"], [[1, 0.2, 0]] * 500, atol=1e-6)


def geokeys(*pairs):
    table = [(1, 1, 0, len(pairs)), *((key, 0, 1, value) for key, value in pairs)]
    return [laspy.VLR("LASF_Projection", 34735, record_data=np.array(table, "<u2").tobytes())]


FINE = 1e-9, 1e-9, 1e-4
COMPOUND = [WktCoordinateSystemVlr('COMPD_CS["a",GEOGCS["WGS 84"],VERT_CS["b",UNIT["foot",0.3]]]')]
IN_DEGREES = {
    "keys.laz": las(DEGREES, FINE, geokeys((1024, 2), (2048, 4326))),
    "wkt.laz": las(DEGREES, FINE, [WktCoordinateSystemVlr('GEOGCRS["WGS 84"]')]),
    "feet_last.laz": las(DEGREES / [1, 1, 0.3048], FINE, after=COMPOUND),
    "named.ply": ply(["double lat", "double lon", "double alt"], DEGREES[:, [1, 0, 2]].copy()),
    "named.pcd": b"FIELDS longitude latitude height\nPOINTS 120\nDATA ascii\n"
    + rows(DEGREES, "{} {} {}").encode(),
}


@pytest.mark.parametrize("name", IN_DEGREES)
def test_degrees_become_metres(write, name):
    points = read_points(write(name, IN_DEGREES[name]), 120)
    np.testing.assert_allclose(points - points[0], 100 * (POINTS - POINTS[0]), atol=0.02)


def test_a_projection_of_a_geographic_system_stays_as_it_is(write):
    projected = [WktCoordinateSystemVlr('PROJCS["UTM",GEOGCS["WGS 84"]]')]
    for records in geokeys((1024, 1), (2048, 4326), (3072, 32632)), projected:
        chair.assert_points(write("a.laz", las(POINTS, records=records)))


def lattice(more=""):
    return chair.threemf_object(np.array([[0, 0, 0], [0, 0, 4]]), np.empty((0, 3))).replace(
        "</mesh>",
        f'<b:beamlattice radius="0.5" {more}><b:beam v1="0" v2="1"/></b:beamlattice></mesh>',
    )


def sliced(vertices, triangles, outline=Z_UP, more=""):
    stack = '<s:slicestack id="2">' + rows(outline, '<s:vertex x="{}" y="{}"/>') + "</s:slicestack>"
    included = (
        '<s:slicestack id="3"><s:sliceref slicestackid="2" slicepath="/2D/a"/></s:slicestack>'
    )
    mesh = chair.threemf_object(vertices, triangles, f'id="1" s:slicestackid="3" {more}')
    return chair.threemf(included + mesh, members={"2D/a": stack})


BOX = np.where(Z_UP[:8] > Z_UP[:8].mean(axis=0), Z_UP.max(axis=0), Z_UP.min(axis=0))


def test_a_beam_is_a_tube(write):
    x, y, z = read_points(write("a.3mf", chair.threemf(lattice())), 500).T
    assert np.hypot(x, z).min() > 0.43 and np.hypot(x, z).max() <= 0.5 and np.ptp(y) > 3.9


def test_a_true_mesh_is_read_beside_its_slices(write):
    chair.assert_surface(write("a.3mf", sliced(Z_UP, TRIANGLES)))
    assert len(read_points(write("a.3mf", sliced(BOX, TRIANGLES[:12], BOX)), 50)) == 50


def requiring(namespace):
    model = f'<model xmlns:q="{namespace}" requiredextensions="q"/>'
    return chair.threemf(members={"3D/3dmodel.model": model})


def encrypted():
    data = bytearray(chair.threemf())
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


def other_zip():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "")
    return file.getvalue()


EMPTY_SOURCE = "</float_array><technique_common><accessor count='0' stride='0'/></technique_common>"
INTACT = {
    "box.3mf": (sliced(BOX, TRIANGLES[:12]), "slices"),
    "coarse.3mf": (sliced(Z_UP, TRIANGLES, more='s:meshresolution="lowres"'), "slices"),
    "clipped.3mf": (chair.threemf(lattice('clippingmode="inside"')), "beam lattice"),
    "boolean.3mf": (requiring("3dmanufacturing/booleanoperations/2023/07"), "booleanoperations"),
    "encrypted.3mf": (encrypted(), "encrypted"),
    "other.3mf": (other_zip(), "without the 3MF model"),
    "required.glb": (Gltf().scene(extensionsRequired=["ACME_geometry"]).glb(), "ACME_geometry"),
    "list.gltf": ("[1, 2]", "not glTF"),
    "odd.glb": (Gltf().scene([{"mode": 4}]).glb(), "not supported"),
    "empty.dae": (
        chair.collada(np.empty((0, 3)), faces=" ").replace("</float_array>", EMPTY_SOURCE),
        "no points or faces",
    ),
    "head.x3d": ('<?xml version="1.0"?>\n<X3D><head/></X3D>', "X3D"),
    "x3d.obj": ('<?xml version="1.0"?><!DOCTYPE X3D><!-- a --><X3D><head/></X3D>', "X3D"),
    "binary.off": (b"OFF BINARY\n" + bytes(99), "binary OFF"),
    "haze.ply": (splats(np.full(160, -9)), "transparent"),
    "withheld.laz": (las(POINTS, withheld=np.ones(120, bool)), "withheld"),
}


@pytest.mark.parametrize("name", INTACT)
def test_an_intact_file_is_refused_for_its_true_cause(refusal, name):
    content, cause = INTACT[name]
    message = refusal(name, content)
    assert cause in message
    assert not any(word in message for word in ("damaged", "cut short", "Error"))


def test_a_mesh_keeps_its_faces_beside_some_unused_vertices(write):
    chair.assert_surface(write("a.obj", chair.obj(np.r_[VERTICES, POINTS + 1])))
