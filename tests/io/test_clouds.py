import gzip

import chair_files as chair
import numpy as np
import pytest
import shapes
from chair_files import POINTS, UTM, hdf5, npy, npz

from pcclass.errors import ReadError
from pcclass.io import read_clouds, read_points

EXTRAS = np.random.default_rng(0).random((len(POINTS), 3))
BATCH = np.array([shapes.cloud("table", 64, seed) for seed in range(20)])
RECORDS = np.rec.fromarrays([EXTRAS[:, 0], *POINTS.T[::-1]], names="i,Z,Y,X")
SAME = {
    "binary.ply": chair.ply(POINTS, []),
    "text.ply": chair.ply(POINTS, [], None),
    "grid.ply": chair.ply(POINTS, [[0], [], [1, 2, 3]], element="range_grid"),
    "vertices.obj": chair.rows(POINTS, "v {} {} {}"),
    "text.pcd": chair.pcd("ascii"),
    "binary.pcd": chair.pcd("binary") + bytes(4000),
    "compressed.pcd": chair.pcd("binary_compressed"),
    "rows.npy": npy(np.c_[POINTS, EXTRAS]),
    "channels_first.npy": npy(np.c_[POINTS, EXTRAS].T.copy()),
    "fortran.npy": npy(np.asfortranarray(POINTS.astype(">f4"))),
    "batch_of_one.npy": npy(POINTS[None, None]),
    "opencv.npy": npy(POINTS[:, None]),
    "trailing_axis.npz": npz(points=POINTS.T[:, None, :, None]),
    "column_axes.npz": npz(**{axis: POINTS[:, [n]] for n, axis in enumerate("xyz")}),
    "surface.npz": npz(surface_normals=EXTRAS, surface_points=POINTS, point_colors=EXTRAS),
    "joined.npz": npz(xyzrgb=np.c_[POINTS, EXTRAS]),
    "records.npy": npy(RECORDS),
    "vectors.npz": npz(np.rec.fromarrays([EXTRAS, POINTS], [("rgb", "f8", 3), ("xyz", "f8", 3)])),
    "pandas.h5": hdf5(
        {
            "df/block0_items": np.array([b"intensity", b"Z", b"X", b"Y"]),
            "df/block0_values": np.c_[EXTRAS[:, 0], POINTS[:, [2, 0, 1]]],
        }
    ),
    "pandas_poses.h5": hdf5(
        {
            "points": POINTS,
            "path/block0_items": np.array([b"x", b"y", b"z"]),
            "path/block0_values": EXTRAS[:50],
        }
    ),
    "path.npz": npz(points=POINTS, **dict(zip("xyz", EXTRAS[:50].T, strict=True))),
    "packed.npy.gz": gzip.compress(npy(POINTS)),
    "named.npz": npz(normals=EXTRAS, other=EXTRAS, points=POINTS, meta=np.array([{}])),
    "unnamed.npz": npz(POINTS, np.arange(120)),
    "axes.npz": npz(z=POINTS[:, 2], y=POINTS[:, 1], x=POINTS[:, 0]),
    "modelnet.h5": hdf5({"data": POINTS[None], "normal": EXTRAS[None], "label": [[3]]}),
    "nested.h5": hdf5({"scan/colours": EXTRAS, "scan/geometry": POINTS, "name": "chair"}),
    "numbered.npy": npy(np.c_[np.arange(120), POINTS]),
    "coloured.npz": npz(POINTS, (EXTRAS * 255).astype("u1")),
    "samples.npz": npz(points=POINTS, vertices=chair.VERTICES, faces=chair.TRIANGLES),
    "groups.h5": hdf5({"points/data": POINTS, "normals/data": EXTRAS}),
    "grouped_axes.h5": hdf5(
        {f"points/{axis}": POINTS[:, n] for n, axis in enumerate("xyz")}
        | {f"normals/{axis}": EXTRAS[:, n] for n, axis in enumerate("xyz")}
    ),
    "pypcd.pcd": chair.pcd("binary_compressed").replace(b"binary_c", b"binarysc"),
    "xyz.bin": POINTS.astype("<f4").tobytes(),
    "kitti.bin": np.c_[POINTS, EXTRAS[:, 0]].astype("<f4").tobytes(),
    "nuscenes.bin": np.c_[POINTS, EXTRAS[:, :2] * [255, 32]].astype("<f4").tobytes(),
    "colours.bin": np.c_[POINTS, EXTRAS * 255].astype("<f4").tobytes(),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_points(write, any_block_size, name):
    chair.assert_points(write(name, SAME[name]))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", [("1.2", 3), ("1.4", 6)])
def test_las_keeps_survey_precision(write, compressed, layout):
    chair.assert_points(write("a.las", chair.las(compressed, *layout)), POINTS + UTM)


def test_e57_scans_are_placed_by_their_poses_and_joined(tmp_path, write, any_block_size):
    pye57 = pytest.importorskip("pye57")

    def fields(points):
        points = np.r_[points, [[0.1, 0.1, 0.1]]]
        invalid = {"cartesianInvalidState": np.r_[np.zeros(60, "b"), 2].astype("b")}
        return {f"cartesian{a}": points[:, i].copy() for i, a in enumerate("XYZ")} | invalid

    with pye57.E57(str(tmp_path / "a.e57"), mode="w") as file:
        file.write_scan_raw(fields(POINTS[:60]), translation=UTM)
        quarter = np.array([0.5**0.5, 0, 0, 0.5**0.5])
        unturned = POINTS[60:, [1, 0, 2]] * [1, -1, 1]
        file.write_scan_raw(fields(unturned), translation=UTM, rotation=quarter)
    chair.assert_points(tmp_path / "a.e57", POINTS + UTM)
    packed = write("a.e57.gz", gzip.compress((tmp_path / "a.e57").read_bytes()))
    chair.assert_points(packed, POINTS + UTM)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.npy", npy(BATCH)),
        ("b.npy", npy(BATCH.transpose(0, 2, 1))),
        ("a.h5", hdf5({"data": BATCH, "label": np.zeros((20, 1))})),
        ("b.h5", hdf5({f"object{n}/points": cloud for n, cloud in enumerate(BATCH)})),
        ("c.h5", hdf5({f"{chr(97 + n)}_table": cloud for n, cloud in enumerate(BATCH)})),
        ("d.h5", hdf5({f"{n}/{'xyz'[a]}": BATCH[n, :, a] for n, a in np.ndindex(20, 3)})),
        ("padded.npy", npy(np.pad(BATCH, [(0, 0), (0, 2000), (0, 0)], "edge"))),
        ("b.npz", npz(*BATCH)),
        ("axes.npz", npz(x=BATCH[..., 0], y=BATCH[..., 1], z=BATCH[..., 2])),
        ("axes.h5", hdf5({axis: BATCH[:, None, :, n] for n, axis in enumerate("xyz")})),
        ("spare_axis.npy", npy(BATCH[:, None])),
        ("spare_axes.h5", hdf5({"data": BATCH[:, :, None, :, None]})),
        ("numbered.npy", npy(np.dstack([np.arange(1280).reshape(20, 64), BATCH]))),
        ("a.npz", npz(**{f"scan_{n}": cloud for n, cloud in enumerate(BATCH)})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_many_clouds_gives_each(write, any_block_size, name, content):
    path = write(name, content)
    clouds = list(read_clouds(path, 64))
    assert [cloud.index for cloud in clouds] == list(range(20))
    np.testing.assert_array_equal([cloud.points for cloud in clouds], BATCH)
    np.testing.assert_array_equal(read_points(path, 64, index=11), BATCH[11])
    with pytest.raises(ReadError, match="many clouds"):
        read_points(path)


@pytest.mark.parametrize(
    "content",
    [
        npz(chair.VERTICES, chair.TRIANGLES),
        npz(vertices=chair.VERTICES, faces=chair.TRIANGLES + 1),
        npz(pos=chair.VERTICES, face=chair.TRIANGLES.T),
        npz(vertices=chair.VERTICES, indices=chair.TRIANGLES),
        npz(mesh_vertices=chair.VERTICES, mesh_faces=chair.QUADS),
    ],
    ids=range(5),
)
def test_arrays_of_vertices_and_faces_are_a_mesh(write, content):
    chair.assert_surface(write("a.npz", content))


def test_each_group_of_vertices_and_faces_is_a_mesh(write):
    mesh = {"vertices": chair.VERTICES, "faces": chair.TRIANGLES}
    path = write("a.h5", hdf5({f"{n}/{name}": mesh[name] for n in range(2) for name in mesh}))
    expected = read_points(write("a.npz", npz(**mesh)), 500)
    np.testing.assert_array_equal([read_points(path, 500, index=n) for n in (0, 1)], [expected] * 2)


def test_a_first_column_that_is_constant_for_a_while_is_a_coordinate(write, any_block_size):
    flat_first = POINTS.copy()
    flat_first[:60, 0] = 0
    chair.assert_points(write("a.npy", npy(np.c_[flat_first, EXTRAS])), flat_first)


@pytest.mark.parametrize("name", ["binary.ply", "text.ply", "text.pcd", "binary.pcd"])
def test_a_cloud_with_more_points_than_counted_gives_no_points(write, name):
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    with pytest.raises(ReadError, match="more data than its header counts"):
        read_points(
            write(name, content.replace(b"vertex 120", b"vertex 60").replace(b"S 120", b"S 60"))
        )


def test_a_gltf_with_a_name_that_is_not_utf8_is_read(write):
    text = chair.Gltf().scene(nodes=[{"mesh": 0, "name": "NAME"}]).text()
    chair.assert_surface(write("a.gltf", text.replace("NAME", "Höhe").encode("latin-1")))


def test_one_bad_cloud_does_not_cost_the_others(write):
    batch, found = BATCH[:3].copy(), []
    batch[1] = np.nan
    with pytest.raises(ReadError, match="cloud 1: no point has finite"):
        for cloud in read_clouds(write("a.npy", npy(batch)), 64):
            found.append(cloud.index)
    assert found == [0, 2]


@pytest.mark.parametrize("axis", [0, -1])
def test_a_depth_cameras_grid_is_one_cloud(write, axis):
    x, y = np.meshgrid(np.linspace(-1, 1, 32), np.linspace(-1, 1, 24))
    grid = np.stack([x, y, np.where(y < -0.5, np.nan, 2 + x * y)], axis)
    points = np.moveaxis(grid, axis, -1).reshape(-1, 3)
    chair.assert_points(write("a.npy", npy(grid)), points[np.isfinite(points[:, 2])])


@pytest.mark.parametrize("size", [(24, 32), (8, 40), (40, 8), (6, 6)])
def test_a_meshgrids_axes_are_one_cloud_even_if_its_rows_are_closed(write, size):
    v, u = np.meshgrid(*(np.linspace(0, 6, n) for n in size), indexing="ij")
    torus = np.stack([(3 + np.cos(v)) * np.cos(u), (3 + np.cos(v)) * np.sin(u), np.sin(v)])
    path = write("a.npz", npz(**dict(zip("xyz", torus, strict=True))))
    chair.assert_points(path, torus.reshape(3, -1).T)


REFUSED = {
    "ranges.npy": (npy(np.add.outer(np.arange(512.0), np.arange(32))), "not three-dimensional"),
    "depth.npy": (npy(np.ones((48, 64))), "not three-dimensional"),
    "flat.npy": (npy(POINTS[:, :2]), "not three-dimensional"),
    "rotations.npy": (npy(np.ones((50, 3, 3))), "not three-dimensional"),
    "photo.npy": (npy(np.zeros((32, 32, 3), np.uint8)), "an image"),
    "voxels.npy": (npy(np.random.default_rng(0).random((32, 32, 32))), "not three-dimensional"),
    "objects.npy": (npy(np.array({"points": 1})), "pickled"),
    "objects.npz": (npz(points=np.array({"points": 1})), "pickled"),
    "which.npz": (npz(POINTS, EXTRAS), "several arrays"),
    "labels.h5": (hdf5({"label": np.arange(50)}), "label (50,)"),
    "doubles.bin": (POINTS.tobytes(), "not float32"),
    "cut.bin": (SAME["kitti.bin"][:-4], "cut short"),
    "fields.pcd": (chair.pcd("ascii").replace(b"x y z", b"a b c"), "named x, y and z"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_no_cloud_is_refused_with_its_cause(refusal, name):
    content, cause = REFUSED[name]
    assert cause in refusal(name, content)


def test_hdf5_that_needs_a_plugin_is_not_called_damaged(refusal):
    import h5py

    def blosc(file):
        with h5py.File(file, "w") as opened:
            options = {"chunks": POINTS.shape, "compression": 32001, "allow_unknown_filter": True}
            points = opened.create_dataset("points", POINTS.shape, "f8", **options)
            points.id.write_direct_chunk((0, 0), POINTS.tobytes())

    assert "need a plugin" in refusal("a.h5", chair.saved(blosc))


def test_hdf5_never_reads_another_file(write, refusal):
    import h5py

    other = write("other.raw", POINTS.tobytes())

    def external(file):
        with h5py.File(file, "w") as opened:
            opened.create_dataset("points", POINTS.shape, "f8", external=str(other))

    assert "other files" in refusal("a.h5", chair.saved(external))
    link = h5py.ExternalLink(str(write("other.h5", hdf5({"points": POINTS}))), "points")
    assert "not three-dimensional" in refusal("b.h5", hdf5({"points": link}))
