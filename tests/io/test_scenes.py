import chair_files as chair
import numpy as np
import pytest
from chair_files import QUADS, TRIANGLES, VERTICES, Z_UP, Gltf, rows

from pcclass.io import read_clouds, read_points

QUARTER_ABOUT_Z = [0, 0, 0.5**0.5, 0.5**0.5]  # (x, y) -> (-y, x)
UNTURNED = VERTICES[:, [1, 0, 2]] * [1, -1, 1]
BOXES = VERTICES.reshape(-1, 8, 3)


def moved_by(offset):
    matrix = np.eye(4)
    matrix[3, :3] = offset
    return matrix.ravel().tolist()  # glTF lists a matrix column by column.


def nested(gltf):
    nodes = [
        {"matrix": moved_by([1, 2, 3]), "children": [1]},
        {"rotation": QUARTER_ABOUT_Z, "scale": [2, 4, 1], "translation": [-1, -2, -3], "mesh": 0},
        {"mesh": 0, "name": "in no scene"},
    ]
    return gltf.scene([gltf.primitive(UNTURNED / [2, 4, 1])], nodes)


def instanced(gltf):
    cube = (BOXES[0] - BOXES[0].mean(0)) / np.ptp(BOXES[0], axis=0)
    placement = {
        "TRANSLATION": gltf.accessor(BOXES.mean(1)),
        "SCALE": gltf.accessor(np.ptp(BOXES, axis=1)),
    }
    node = {"mesh": 0, "extensions": {"EXT_mesh_gpu_instancing": {"attributes": placement}}}
    return gltf.scene([gltf.primitive(cube, TRIANGLES[:12])], [node])


def quantised(gltf):
    position = gltf.accessor(
        np.round(np.c_[VERTICES, VERTICES[:, 0]] / 2 * 32767), "i2", normalized=True, type="VEC3"
    )
    gltf.document["bufferViews"][0]["byteStride"] = 8
    return gltf.scene(
        [gltf.primitive(attributes={"POSITION": position})], [{"mesh": 0, "scale": [2] * 3}]
    )


def sparse(gltf):
    primitive = gltf.primitive(np.r_[BOXES[0] + 0.5, VERTICES[8:]])
    gltf.document["accessors"][0]["sparse"] = {
        "count": 8,
        "indices": {"bufferView": gltf.view(bytes(range(8))), "componentType": 5121},
        "values": {"bufferView": gltf.view(BOXES[0].astype("f4").tobytes())},
    }
    return gltf.scene([primitive])


def morphed(gltf):
    gltf.scene([gltf.primitive(VERTICES / 2, targets=[{"POSITION": gltf.accessor(VERTICES)}])])
    gltf.document["meshes"][0]["weights"] = [0.5]
    return gltf


def morphed_by_its_node(gltf):
    morphed(gltf).document["meshes"][0]["weights"] = [3]
    gltf.document["nodes"] = [{"mesh": 0, "weights": [0.5]}]
    return gltf


def partly_hidden(gltf):
    hidden = {
        "mesh": 0,
        "scale": [2] * 3,
        "extensions": {"KHR_node_visibility": {"visible": False}},
    }
    required = ["KHR_node_visibility", "KHR_texture_basisu", "KHR_materials_unlit"]
    return gltf.scene(nodes=[{"mesh": 0, "children": [1]}, hidden], extensionsRequired=required)


def skinned(gltf):
    primitive = gltf.primitive(UNTURNED + 1)
    primitive["attributes"]["JOINTS_0"] = gltf.accessor(np.zeros((48, 4)), "u1")
    primitive["attributes"]["WEIGHTS_0"] = gltf.accessor(np.full((48, 4), 0.25))
    skin = {"joints": [1], "inverseBindMatrices": gltf.accessor([moved_by([-1, -1, -1])])}
    nodes = [{"mesh": 0, "skin": 0, "scale": [9, 1, 1]}, {"rotation": QUARTER_ABOUT_Z}]
    return gltf.scene([primitive], nodes, skins=[skin])


def fans_and_strips(gltf):
    fans = [gltf.primitive(corners=quad, mode=6) for quad in QUADS[:18]]
    strips = [gltf.primitive(corners=quad[[0, 1, 3, 2]], mode=5) for quad in QUADS[18:]]
    return gltf.scene([*fans, *strips, gltf.primitive(VERTICES + 1, mode=1)])


@pytest.mark.parametrize(
    "build",
    [
        *(Gltf.scene, nested, instanced, quantised, sparse, skinned, fans_and_strips),
        *(morphed, morphed_by_its_node, partly_hidden),
    ],
)
def test_a_gltf_scene_is_read_as_a_viewer_shows_it(write, build):
    gltf = build(Gltf())
    chair.assert_surface(write("a.glb", gltf.glb()), tolerance=1e-4)
    chair.assert_surface(write("a.gltf", gltf.text()), tolerance=1e-4)


def test_draco_is_decoded(write):
    chair.assert_surface(write("a.glb", chair.draco_glb()))


def test_gltf_points_are_a_cloud(write):
    gltf = Gltf()
    primitive = {"attributes": {"POSITION": gltf.accessor(chair.POINTS)}, "mode": 0}
    chair.assert_points(write("a.glb", gltf.scene([primitive]).glb()))


@pytest.mark.parametrize(
    ("name", "uri"),
    [("a b.bin", "a%20b.bin"), ("sub/a.bin", "sub\\a.bin"), ("5%20.bin", "5%20.bin")],
)
def test_a_buffer_in_the_folder_is_found(write, name, uri):
    gltf = Gltf().scene()
    write(name, gltf.data)
    chair.assert_surface(write("a.gltf", gltf.text(uri)))


def test_no_other_buffer_is_read(write, refusal):
    gltf = Gltf().scene()
    outside = write("data.bin", gltf.data)
    write("inner/a.gltf", "").with_name("link.bin").symlink_to(outside)
    for uri in "../data.bin", "%2E%2E/data.bin", "..\\data.bin", str(outside), "link.bin":
        assert "outside the file's folder" in refusal("inner/a.gltf", gltf.text(uri))
    for uri in "https://example.invalid/a.bin", outside.as_uri():
        assert "not fetched" in refusal("a.gltf", gltf.text(uri))
    assert "absent.bin is missing" in refusal("a.gltf", gltf.text("absent.bin"))
    assert "give the .gltf" in refusal("data.bin", gltf.data)


def test_a_scene_that_multiplies_without_end_is_refused(refusal):
    loop = [{"mesh": 0, "children": [0]}]
    assert "contains itself" in refusal("a.glb", Gltf().scene(nodes=loop).glb())
    doubling = [*({"children": [n + 1, n + 1]} for n in range(60)), {"mesh": 0}]
    assert "nodes in a scene" in refusal("a.glb", Gltf().scene(nodes=doubling).glb())


def test_meshopt_is_refused_with_advice(refusal):
    gltf = Gltf().scene(extensionsRequired=["EXT_meshopt_compression"])
    assert "gltf-transform" in refusal("a.glb", gltf.glb())


VERTEX = "<input semantic='VERTEX' offset='0'/>"
MODIFIER = """<config><object id="1"><volume firstid="72" lastid="143">
<metadata type="volume" key="volume_type" value="ParameterModifier"/></volume></object></config>"""
DECLARED = {
    "z.dae": chair.collada(),
    "latin1.dae": chair.collada(more="<extra name='Stühle'/>").encode("latin-1"),
    "y.dae": chair.collada(VERTICES, "Y_UP"),
    "x.dae": chair.collada(UNTURNED, "X_UP"),
    "polygons.dae": chair.collada(
        faces=f"<polygons>{VERTEX}{rows(QUADS, '<p>{} {} {} {}</p>')}</polygons>"
    ),
    "nodes.dae": chair.collada(
        UNTURNED / 2 - [1, 0, 0],
        "Y_UP",
        node="<rotate>0 0 1 90</rotate><scale>2 2 2</scale><instance_node url='#n'/>",
        more="<library_nodes><node id='n'><matrix>1 0 0 1 0 1 0 0 0 0 1 0 0 0 0 1</matrix>"
        "<instance_geometry url='#g'/></node></library_nodes>",
    ),
    "lookat.dae": chair.collada(
        (VERTICES - [1, 2, 3])[:, ::-1] * [1, 1, -1],
        "Y_UP",
        node="<lookat>1 2 3  5 2 3  0 1 0</lookat><instance_geometry url='#g'/>",
    ),
    "skew.dae": chair.collada(
        VERTICES - VERTICES[:, [1]] * [1, 0, 0],
        "Y_UP",
        node="<skew>45  0 1 0  1 0 0</skew><instance_geometry url='#g'/>",
    ),
    "unnamed_param.dae": chair.collada()
    .replace(rows(Z_UP, "{} {} {}"), rows(Z_UP, "{} 9 {} {}"))
    .replace(
        "</source>",
        "<technique_common><accessor stride='4'><param name='X'/><param/><param name='Y'/>"
        "<param name='Z'/></accessor></technique_common></source>",
    ),
    "skin.dae": chair.collada(
        node="<instance_controller url='#c'/>",
        more="<library_controllers><controller id='c'><skin source='#g'/></controller>"
        "</library_controllers>",
    ),
    "plain.3mf": chair.threemf(),
    "components.3mf": chair.threemf(
        '<object id="1"><components><component p:path="/3D/Objects/a.model" objectid="1" '
        'transform="0 1 0 -1 0 0 0 0 1 1 0 0"/></components></object>'
        + chair.threemf_object(Z_UP * 2, attributes='id="2" type="support"'),
        '<item objectid="1" transform="1 0 0 0 1 0 0 0 1 -1 0 0"/><item objectid="2"/>',
        {"3D/Objects/a.model": chair.threemf_object(Z_UP[:, [1, 0, 2]] * [1, -1, 1])},
    ),
    "modifier.3mf": chair.threemf(
        chair.threemf_object(np.r_[Z_UP, Z_UP * 2], np.r_[TRIANGLES, TRIANGLES + 48]),
        members={"Metadata/Slic3r_PE_model.config": MODIFIER},
    ),
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_up_axis_is_turned_to_y(write, name):
    path = write(name, DECLARED[name])
    chair.assert_surface(path)
    assert next(read_clouds(path, 50)).upright


def test_collada_keeps_survey_precision(write):
    far = VERTICES + chair.UTM
    chair.assert_surface(write("a.dae", chair.collada(far, "Y_UP")), far)


def test_a_hole_in_a_collada_polygon_stays_open(write):
    square = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    faces = f"<polygons>{VERTEX}<ph><p>0 1 2 3</p><h>4 5 6 7</h></ph></polygons>"
    points = read_points(write("a.dae", chair.collada(np.r_[2 * square, square], "Y_UP", faces)))
    assert np.abs(points).max(axis=1).min() == pytest.approx(1, abs=0.01)
