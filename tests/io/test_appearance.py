"""Colours, textures, names and fields, from each format that has them."""

import base64
import io
import struct

import chair_files as chair
import numpy as np
import pytest
import shapes
from chair_files import POINTS, QUADS, TRIANGLES, VERTICES, Gltf, rows
from PIL import Image

from pcclass.clouds import cleaning
from pcclass.clouds.cloud import GREY
from pcclass.clouds.surface import sample_mesh
from pcclass.io import Cloud, read_cloud, read_clouds, read_objects
from pcclass.io.fields import attributes_of
from pcclass.runtime import limits

# A unit square in x and y that is red, green / blue, yellow as it is seen.
PIXELS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]])
DOWNWARDS = SQUARE[:, :2] * [1, -1] + [0, 1]
COLOURS = np.random.default_rng(0).integers(0, 256, (len(POINTS), 3))
LABELS = np.arange(len(POINTS)) % 7 - 1


def image(pixels=PIXELS, format="PNG"):
    return chair.saved(lambda file: Image.fromarray(pixels).save(file, format))


def data_uri(pixels=PIXELS):
    return "data:image/png;base64," + base64.b64encode(image(pixels)).decode()


def textured(x, y):
    return PIXELS[(y < 0.5).astype(int), (x >= 0.5).astype(int)] / 255


def blended(x, y):
    return np.c_[x, y, 0 * x]


def halved(x, y):
    return np.where((x > y)[:, None], [1, 0, 0], [0, 0, 1])


def linear_blend(x, y):
    """Red light of 0.5 where x is 1, which an image holds as 0.735."""
    return np.c_[0.7354 * x, y, 0 * x]


def obj(faces="f 1/1 2/2 3/3 4/4", library="a.mtl", uv=SQUARE):
    vertices = rows(SQUARE, "v {} {} {}") + rows(uv, "vt {} {}")
    return f"mtllib {library}\n{vertices}usemtl ä b\n{faces}\n"


def mtl(texture="t.png"):
    return f"newmtl ä b\nKd 0 0 0\nmap_Kd {texture}\n"


def gltf(material, attributes, uri="t.png"):
    document = Gltf()
    primitive = document.primitive(SQUARE, HALVES, material=0)
    for name, values in attributes.items():
        primitive["attributes"][name] = document.accessor(values)
    more = {"materials": [material], "textures": [{"source": 0}], "images": [{"uri": uri}]}
    return document.scene([primitive], **more).glb()


def base(**reference):
    return {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, **reference}}}


def ply(vertex="", face="", vertices=SQUARE, faces=HALVES, comment=""):
    def properties(names):
        return "".join(f"property {name}\n" for name in names.split(",") if name)

    return (
        f"ply\nformat ascii 1.0\ncomment {comment}\nelement vertex {len(vertices)}\n"
        f"{properties('float x,float y,float z,' + vertex)}element face {len(faces)}\n"
        f"{properties('list uchar int vertex_indices,' + face)}end_header\n"
        + rows(vertices, "{:.9g} " * np.shape(vertices)[1])
        + (rows(faces, "3" + " {:g}" * np.shape(faces)[1]) if len(faces) else "")
    )


def dae(semantic, values, diffuse):
    faces = (
        f"<source id='more'><float_array>{rows(np.reshape(values, (-1, 1)), '{}')}</float_array>"
        "</source><polylist material='symbol'><input semantic='VERTEX' offset='1'/>"
        f"<input semantic='{semantic}' source='#more' offset='0'/>"
        "<vcount>4</vcount><p>3 0 2 1 1 2 0 3</p></polylist>"
    )
    effect = (
        "<image id='i'><init_from>file:///C:/My%20Work/t.png</init_from></image>"
        "<material id='m'><instance_effect url='#e'/></material><effect id='e'><profile_COMMON>"
        "<newparam sid='a'><surface><init_from>i</init_from></surface></newparam>"
        "<newparam sid='b'><sampler2D><source>a</source></sampler2D></newparam>"
        f"<technique><phong><diffuse>{diffuse}</diffuse></phong></technique></profile_COMMON></effect>"
    )
    node = "<instance_geometry url='#g'><instance_material symbol='symbol' target='#m'/>"
    return chair.collada(SQUARE, "Y_UP", faces, node + "</instance_geometry>", effect)


def threemf(resources, triangles, attributes=""):
    vertices = rows(SQUARE[:, [0, 2, 1]], '<vertex x="{}" y="{}" z="{}"/>')
    mesh = f'{resources}<object id="1" {attributes}>{vertices}{triangles}</object>'
    return chair.threemf(mesh, members={"3D/t.png": image()})


TURNED = {"rotation": np.pi / 2, "scale": [2, 1], "offset": [0, 1], "texCoord": 1}
PAINTED = {
    "texture.obj": (obj(), textured),
    "relative.obj": (obj("f -4/-1/1 -3/-2/1 -2/-3/1 -1/-4/1", uv=SQUARE[::-1]), textured),
    "repeating.obj": (obj(uv=SQUARE - 3), textured),
    "a.obj": (obj(library="renamed.mtl"), textured),
    "unsaid.obj": (obj().replace("usemtl", "#"), textured),
    "materials.obj": (obj("usemtl r\nf 1 2 3\nusemtl b\nf 1 3 4", "plain one.mtl"), halved),
    "vertices.obj": (rows(np.c_[SQUARE, SQUARE], "v" + " {}" * 6) + "f 1 2 3 4", blended),
    "texture.glb": (gltf(base(), {"TEXCOORD_0": DOWNWARDS}), textured),
    "embedded.glb": (gltf(base(texCoord=1), {"TEXCOORD_1": DOWNWARDS}, data_uri()), textured),
    # A quarter turn takes (u, v) to (v, -u).
    "transform.glb": (
        gltf(
            base(extensions={"KHR_texture_transform": TURNED}),
            {"TEXCOORD_0": DOWNWARDS, "TEXCOORD_1": SQUARE[:, [1, 0]] / [2, 1]},
        ),
        textured,
    ),
    "glossy.glb": (
        gltf(
            {
                "extensions": {
                    "KHR_materials_pbrSpecularGlossiness": {"diffuseTexture": {"index": 0}}
                }
            },
            {"TEXCOORD_0": DOWNWARDS},
        ),
        textured,
    ),
    "vertices.glb": (
        gltf({"pbrMetallicRoughness": {"baseColorFactor": [0.5, 1, 1, 1]}}, {"COLOR_0": SQUARE}),
        linear_blend,
    ),
    "mask.glb": (gltf({}, {"COLOR_0": np.eye(4)[:, [0] * 3]}), lambda x, y: 1),
    "vertices.ply": (
        ply("uchar red,uchar green,uchar blue", vertices=np.c_[SQUARE, SQUARE * 255]),
        blended,
    ),
    "faces.ply": (
        ply(face="uchar red,uchar green,uchar blue", faces=np.c_[HALVES, np.eye(3)[::2] * 255]),
        halved,
    ),
    "wedges.ply": (
        ply(
            face="list uchar float texcoord,int texnumber",
            faces=np.c_[HALVES, [6, 6], SQUARE[HALVES, :2].reshape(2, 6), [1, 1]],
            comment="TextureFile absent.png\ncomment TextureFile t.png",
        ),
        textured,
    ),
    "st.ply": (
        ply("float s,float t", vertices=SQUARE[:, [0, 1, 2, 0, 1]], comment="TextureFile t.png"),
        textured,
    ),
    "vertices.off": (
        "COFF\n4 1 0\n" + rows(np.c_[SQUARE, SQUARE * 255], "{} " * 6 + "255") + "4 0 1 2 3",
        blended,
    ),
    "faces.off": (
        "OFF\n4 2 0\n" + rows(SQUARE, "{} {} {}") + "3 0 1 2 1.0 0 0\n3 0 2 3 0 0 1.0",
        halved,
    ),
    "texture.dae": (dae("TEXCOORD", SQUARE[::-1, :2], "<texture texture='b'/>"), textured),
    "vertices.dae": (dae("COLOR", SQUARE[::-1], "<color>0.5 0.5 0.5 1</color>"), blended),
    "colour.dae": (dae("NORMAL", SQUARE, "<color>1 0.5 0 1</color>"), lambda x, y: [1, 0.5, 0]),
    "base.3mf": (
        threemf(
            '<basematerials id="2"><base displaycolor="#0000FF"/><base displaycolor="#FF0000FF"/>'
            "</basematerials>",
            '<triangle v1="0" v2="1" v3="2" p1="1"/><triangle v1="0" v2="2" v3="3"/>',
            'pid="2" pindex="0"',
        ),
        halved,
    ),
    "texture.3mf": (
        threemf(
            '<m:texture2d id="2" path="/3D/t.png"/><m:texture2dgroup id="3" texid="2">'
            + rows(SQUARE, '<m:tex2coord u="{}" v="{}"/>')
            + "</m:texture2dgroup>",
            rows(
                HALVES, '<triangle v1="{0}" v2="{1}" v3="{2}" pid="3" p1="{0}" p2="{1}" p3="{2}"/>'
            ),
        ),
        textured,
    ),
}


@pytest.mark.parametrize("name", PAINTED)
def test_a_mesh_has_its_colours_where_a_viewer_shows_them(write, any_block_size, name):
    content, colour_at = PAINTED[name]
    write("t.png", image())
    write("a.mtl", mtl())
    write("plain one.mtl", "newmtl r\r\nKd 1 0 0\r\nnewmtl b\r\n\tKd 0 0 1 # blue\r\n")
    path = write(name, content)
    cloud = read_cloud(path, 200)
    expected = np.broadcast_to(colour_at(*cloud.points.T[:2]), (200, 3))
    np.testing.assert_allclose(cloud.attributes["colour"], expected, atol=1e-3)
    np.testing.assert_allclose(cloud.attributes["normal"], [[0, 0, 1]] * 200)
    np.testing.assert_array_equal(cloud.points, next(read_clouds(path, 200)).points)


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [
        ("Maps/Wood.PNG", "maps\\wood.png"),
        ("t.png", "C:\\Users\\me\\t.png"),
        ("textures/t.png", "/home/me/t.png"),
        ("my t.png", "-bm 1 -s 1 1 1 -clamp on my t.png"),
        ("t.png", '"../t.png"'),
    ],
)
def test_a_texture_is_found_as_people_name_it(write, saved_as, named):
    write(saved_as, image())
    write("A.MTL", mtl(named))
    (mesh,) = read_objects(write("b.obj", obj()), 10)
    np.testing.assert_array_equal(mesh.blocks[0].texture[..., :3], PIXELS)


def test_a_texture_that_is_outside_missing_or_broken_means_grey(write, monkeypatch):
    outside = write("secret.png", image())
    path = write("inner/a.obj", obj())
    path.with_name("link.png").symlink_to(outside)
    path.with_name("up").symlink_to(outside.parent)
    write("inner/cut.png", image()[:45])
    write("inner/bomb.png", image(np.zeros((40, 40), np.uint8)))
    monkeypatch.setattr(limits, "TEXTURE_PIXELS", 1000)
    for name in "../secret.png", outside, "link.png", "up/secret.png", "cut.png", "bomb.png", "\0":
        write("inner/a.mtl", mtl(name))
        assert "colour" not in read_cloud(path, 20).attributes
        model = write("inner/a.glb", gltf(base(), {"TEXCOORD_0": DOWNWARDS}, str(name)))
        assert "colour" not in read_cloud(model, 20).attributes
    assert "colour" not in read_cloud(io.BytesIO(obj().encode()), 20, format="obj").attributes


def test_points_alone_open_no_material(write, monkeypatch):
    from pcclass.io.materials import Folder

    opened = []
    monkeypatch.setattr(Folder, "find", lambda _, name: opened.append(name))
    for name in "texture.obj", "texture.glb", "wedges.ply", "texture.dae":
        assert not next(read_clouds(write(name, PAINTED[name][0]), 20)).attributes
    assert not opened


@pytest.mark.parametrize(
    ("mode", "alphas"), [("OPAQUE", [255] * 3), ("MASK", [0, 0, 255]), ("BLEND", [0, 99, 200])]
)
def test_alpha_counts_only_where_the_material_says_so(write, mode, alphas):
    pixels = np.array([[[9, 9, 9, alpha] for alpha in (0, 99, 200)]], np.uint8)
    content = gltf(base() | {"alphaMode": mode}, {"TEXCOORD_0": DOWNWARDS}, data_uri(pixels))
    (mesh,) = read_objects(write("a.glb", content), 10)
    assert mesh.blocks[0].texture[0].tolist() == [[9, 9, 9, alpha] for alpha in alphas]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TGA"])
def test_a_large_texture_is_reduced(write, format):
    write("t.png", image(np.full((8, 4000, 3), 128, np.uint8), format))
    write("a.mtl", mtl())
    texture = next(read_objects(write("a.obj", obj()), 10)).blocks[0].texture
    assert texture.shape[1] == 1000 and (texture == [128, 128, 128, 255]).all()


def test_parts_and_materials_move_no_sample(write, any_block_size):
    rng = np.random.default_rng(0)
    faces = [*QUADS[:18], *TRIANGLES[36:]]
    text = "mtllib a.mtl\nvt 0.1 0.9\n" + rows(VERTICES, "v {} {} {}")
    for face in faces:
        text += f"g {rng.choice(['Rücken', 'seat 2'])}\nusemtl {rng.choice(['ä b', 'c', 'none'])}\n"
        text += "f" + "".join(f" {index + 1}/1" for index in face) + "\n"
    write("t.png", image())
    write("a.mtl", mtl() + "newmtl c\nKd 0 1 0\n")
    path = write("a.obj", text)
    (mesh,) = read_objects(path, 10)
    assert {block.part for block in mesh.blocks} == {"Rücken", "seat 2"}
    assert len({id(block.texture) for block in mesh.blocks if block.texture is not None}) == 1
    cloud = sample_mesh(mesh, 500, seed=3)
    np.testing.assert_array_equal(cloud.points, next(read_clouds(path, 500, seed=3)).points)
    colours = np.unique(cloud.attributes["colour"], axis=0)
    np.testing.assert_allclose(colours, [[0, 1, 0], [GREY] * 3, [1, 0, 0]])


def test_scenes_name_their_parts_and_stand_upright(write):
    files = {
        "a.glb": Gltf().scene(nodes=[{"mesh": 0, "name": "g"}]).glb(),
        "a.dae": chair.collada(),
        "a.3mf": chair.threemf(chair.threemf_object(attributes='id="1" name="g"')),
    }
    for name, content in files.items():
        path = write(name, content)
        (mesh,) = read_objects(path, 10)
        assert mesh.upright and {block.part for block in mesh.blocks} == {"g"}
        np.testing.assert_array_equal(sample_mesh(mesh, 99).points, read_cloud(path, 99).points)


def test_normals_keep_their_side_in_strips_and_mirrors(write):
    document = Gltf()
    primitive = document.primitive(SQUARE, [0, 1, 3, 2], mode=5)
    content = document.scene([primitive], [{"mesh": 0, "scale": [-1, 1, 1]}]).glb()
    assert (read_cloud(write("a.glb", content), 50).attributes["normal"] == [0, 0, 1]).all()


def test_a_huge_mesh_becomes_coloured_samples(write, monkeypatch):
    monkeypatch.setattr(limits, "HELD_TRIANGLES", 1)
    (cloud,) = read_objects(write("a.ply", PAINTED["vertices.ply"][0]), 300)
    assert isinstance(cloud, Cloud)
    np.testing.assert_allclose(cloud.attributes["colour"], cloud.points, atol=1e-6)


def test_samples_have_the_label_of_their_nearest_vertex(write):
    cloud = read_cloud(write("a.ply", ply("int label", vertices=np.c_[SQUARE, [5, 6, 7, 8]])))
    near_the_second = cloud.points[:, 0] - cloud.points[:, 1] > 0.5
    assert len(cloud.points) == 100_000 and set(cloud.attributes["label"][near_the_second]) == {6}


def binary_ply():
    header = ply("ushort r,ushort g,ushort b,float Intensity,short Label", "", POINTS, [])
    header = header[: header.index("end_header")].replace("ascii", "binary_big_endian")
    table = np.c_[POINTS, COLOURS * 257, POINTS[:, 0], LABELS]
    body = b"".join(
        struct.pack(">3f3Hfh", *r[:3], *map(int, r[3:6]), r[6], int(r[7])) for r in table
    )
    return f"{header}end_header\n".encode() + body


def pcd(encoding):
    header = (
        "FIELDS x y z rgb intensity Label\nSIZE 4 4 4 4 4 2\nTYPE F F F F F I\n"
        f"POINTS {len(POINTS)}\nDATA {encoding.split()[0]}\n"
    ).encode()
    bits = (COLOURS @ [1 << 16, 1 << 8, 1]).astype("u4")
    fields = [
        *POINTS.T.astype("f4"),
        bits.view("f4"),
        POINTS[:, 0].astype("f4"),
        LABELS.astype("i2"),
    ]
    if encoding == "binary":
        return header + np.rec.fromarrays(fields).tobytes()
    if encoding == "binary_compressed":
        data = b"".join(field.tobytes() for field in fields)
        packed = pytest.importorskip("lzf").compress(data, 2 * len(data))
        return header + struct.pack("<II", len(packed), len(data)) + packed
    if encoding == "ascii bits":
        fields[3] = bits + np.uint32(255 << 24)
    elif encoding == "ascii bits without alpha":
        fields[3] = bits
    return header + rows(np.column_stack(fields), "{:.10g} " * 6).encode()


def las(depth):
    import laspy

    header = laspy.LasHeader(version="1.4", point_format=7)
    header.scales = np.full(3, 1e-5)
    header.add_extra_dim(laspy.ExtraBytesParams("Label", "i2"))
    data = laspy.LasData(header)
    data.x, data.y, data.z = POINTS.T
    data.red, data.green, data.blue = COLOURS.T * depth
    data.intensity, data.Label = LABELS + 1, LABELS
    return chair.saved(lambda file: data.write(file, do_compress=True))


SCANS = {
    "text.ply": lambda: ply(
        "uchar red,uchar green,uchar blue,float scalar_Intensity,int Label",
        vertices=np.c_[POINTS, COLOURS, POINTS[:, 0], LABELS],
        faces=[],
    ),
    "binary.ply": binary_ply,
    "text.pcd": lambda: pcd("ascii"),
    "bits.pcd": lambda: pcd("ascii bits"),
    "low_bits.pcd": lambda: pcd("ascii bits without alpha"),
    "cloudcompare.txt": lambda: (
        "//X Y Z Rf Gf Bf Intensity Label\n"
        + rows(np.c_[POINTS, COLOURS / 255, POINTS[:, 0], LABELS], "{} " * 8)
    ),
    "binary.pcd": lambda: pcd("binary"),
    "compressed.pcd": lambda: pcd("binary_compressed"),
    "8.laz": lambda: las(1),
    "16.laz": lambda: las(257),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_keeps_its_fields(write, any_block_size, name):
    cloud = read_cloud(write(name, SCANS[name]()))
    np.testing.assert_allclose(cloud.points, POINTS, atol=1e-6)
    np.testing.assert_allclose(cloud.attributes["colour"], COLOURS / 255, atol=1e-6)
    intensity = LABELS + 1 if name.endswith("laz") else POINTS[:, 0]
    np.testing.assert_allclose(cloud.attributes["intensity"], intensity, atol=1e-6)
    np.testing.assert_array_equal(cloud.attributes["Label"], LABELS)
    assert cloud.attributes["Label"].dtype.kind == ("f" if name.endswith("txt") else "i")


def test_an_e57_keeps_its_colours_and_intensity(tmp_path, any_block_size):
    pye57 = pytest.importorskip("pye57")
    fields = {f"cartesian{axis}": POINTS[:, n].copy() for n, axis in enumerate("XYZ")}
    for n, channel in enumerate(["Red", "Green", "Blue"]):
        fields[f"color{channel}"] = COLOURS[:, n].astype("u1")
    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(fields | {"intensity": POINTS[:, 1].astype("f4")})
    attributes = read_cloud(tmp_path / "a.e57").attributes
    np.testing.assert_allclose(attributes["colour"], COLOURS / 255, atol=1e-6)
    np.testing.assert_allclose(attributes["intensity"], POINTS[:, 1], atol=1e-6)


def test_the_normals_of_gltf_points_turn_with_them(write):
    document = Gltf()
    values = {"POSITION": POINTS, "NORMAL": [[1, 0, 0]] * 120, "COLOR_0": [[0.5, 1, 0]] * 120}
    primitive = {"attributes": {n: document.accessor(v) for n, v in values.items()}, "mode": 0}
    node = {"mesh": 0, "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [3, 3, 3]}
    attributes = read_cloud(write("a.glb", document.scene([primitive], [node]).glb())).attributes
    np.testing.assert_allclose(attributes["normal"], [[0, 1, 0]] * 120, atol=1e-6)
    np.testing.assert_allclose(attributes["colour"], [[0.7354, 1, 0]] * 120, atol=1e-4)


@pytest.mark.parametrize("count", [None, 50, 3000])
def test_fields_follow_their_points_through_cleaning(write, monkeypatch, count):
    monkeypatch.setattr(cleaning, "POOL", 12_000)
    points = shapes.cloud("chair", 30_000).astype("f4")
    points = np.r_[[[np.nan] * 3, [90] * 3], points, points[:99]].astype("f4")
    header = f"FIELDS x y z row\nSIZE 4 4 4 4\nTYPE F F F I\nPOINTS {len(points)}\nDATA binary\n"
    records = np.rec.fromarrays([*points.T, np.arange(len(points), dtype="i4")])
    path = write("a.pcd", header.encode() + records.tobytes())
    cloud = read_cloud(path, count)
    np.testing.assert_array_equal(cloud.points, points[cloud.attributes["row"]])
    expected = next(read_clouds(path, count)).points if count else points[1:]
    np.testing.assert_array_equal(cloud.points, expected)


def test_colour_fields_that_were_never_filled_are_no_colour():
    assert not attributes_of(dict.fromkeys(["red", "green", "blue"], np.zeros(5, "u2")))
