import chair_files as chair
import numpy as np
import pytest
from chair_files import POINTS, rows

from pcclass.io import read_points

NUMBERED = [[number, *point] for number, point in enumerate(POINTS.tolist())]
XYZ, CSV = rows(POINTS, "{} {} {}"), rows(POINTS, "{},{},{}")
ZXY = rows(POINTS, "{2} {0} {1}")
HALVES = rows(POINTS[:60], "{} {} {} 7"), rows(POINTS[60:], "{} {} {} 7")
SAME = {
    "plain": XYZ,
    "aligned": rows(POINTS, "{:12.5f}{:12.5f}{:12.5f}"),
    "fortran": rows(POINTS, "{:.6e} {:.6e} {:.6e}").replace("e", "D"),
    "tabs and blanks": rows(POINTS, "{}\t {} {}\t"),
    "comma and blank": rows(POINTS, "{}, {}, {},"),
    "mark": CSV.encode("utf-8-sig"),
    "utf-16": ("X\tY\tZ\r\n" + rows(POINTS, "{}\t{}\t{}\r")).encode("utf-16"),
    "latin-1": ("Höhe in m\n" + CSV).encode("latin-1"),
    "typeset minus": CSV.replace("-", "\u2212"),
    "blank rows": CSV.replace("\n", "\r\r\n"),
    "quoted": '#TYPE Point\n"x","y","z"\n' + rows(POINTS, '"{}","{}","{}"'),
    "semicolons": "sep=;\nX;Y;Z\n" + rows(POINTS, "{};{};{}").replace(".", ","),
    "decimal commas": XYZ.replace(".", ","),
    "quoted decimal commas": rows(POINTS, '"{}","{}","{}"').replace(".", ","),
    "bars": rows(POINTS, "{}|{}|{}"),
    "tuples": rows(POINTS, "({}, {}, {})"),
    "title and footer": f"Scan 3, room 12\n# 1 2 3\n\n{CSV},,\nTotal,1.5,2.5\nEnd of data\n",
    "joined files": "".join(f"x y z i\n{half}" for half in HALVES),
    "counted scans": "".join(f"60\n{half}" for half in HALVES),
    "cloudcompare": "//X Y Z R G B\n120\n" + rows(POINTS, "{} {} {} 1 2 3"),
    "savetxt header": "# z x y\n" + rows(POINTS, "{2} {0} {1}"),
    "reordered": "intensity,Z [m],X [m],Y [m]\n" + rows(POINTS, "0.5,{2},{0},{1}"),
    "normals first": "nx,ny,nz,pos_x,pos_y,pos_z\n" + rows(POINTS, "0.1,0.2,0.3,{},{},{}"),
    "paraview": '"Normals:0","Points:0","Points:1","Points:2"\n' + rows(POINTS, "0.5,{},{},{}"),
    "ros": "%time,field.x,field.y,field.z\n" + rows(POINTS, "1.5,{},{},{}"),
    "survey": "Point,Northing,Easting,Elevation,Code\n" + rows(NUMBERED, "{0},{2},{1},{3},wall"),
    "unnamed numbering": rows(NUMBERED, "{} {} {} {}"),
    "unix time": rows([[1.7e9 + n // 7 / 3, *point] for n, *point in NUMBERED], "{} {} {} {}"),
    "hash in a name": rows(NUMBERED, "Point #{},{},{},{} # kept"),
    "pandas with a label": ",0,1,2,label\n" + rows(NUMBERED, "{},{},{},{},chair"),
    "veloview": "time,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2\n"
    + rows(POINTS, "0.5,{},{},{}"),
    "named points": rows(NUMBERED, "P{},{},{},{}"),
    "pandas": ",0,1,2\n" + rows(NUMBERED, "{},{},{},{}"),
    "pandas without index": "0,1,2\n" + CSV,
    "r": '"z" "x" "y"\n' + rows(NUMBERED, '"{0}" {3} {1} {2}'),
    "missing values": "x,y,z\nnan,nan,nan\n,,\n1,,3\nNA,NA,NA\n-1.#IND,0,0\n" + CSV + "inf,0,0\n",
    "empty rows first": "x,y,z\n" + ",,\n" * 600 + CSV,
    "suffixed": "Z_NAVD88,X_UTM,Y_UTM\n" + rows(POINTS, "{2},{0},{1}"),
    "prefixed survey": "Elev,UTM Easting,UTM Northing\n" + rows(POINTS, "{2},{0},{1}"),
    "spaced units": "Z (m) X (m) Y (m)\n" + ZXY,
    "bare units": "Z in mm X in mm Y in mm\n" + ZXY,
    "spaced suffixes": "Z coordinate X coordinate Y coordinate\n" + ZXY,
    "spaced prefixes": "Sensor Z Sensor X Sensor Y\n" + ZXY,
    "spaced id": "Point ID Z (m) X (m) Y (m)\n" + rows(NUMBERED, "{0} {3} {1} {2}"),
    "spaced id over tabs": "Point ID Z X Y\n" + rows(NUMBERED, "{0}\t{3}\t{1}\t{2}"),
    "spaced on both sides": "Point ID Northing Easting Height Code Return Number\n"
    + rows(NUMBERED, "{0} {2} {1} {3} 5 1"),
    "spaced between": "Z GPS Time X Y\n" + rows(POINTS, "{2} 0.5 {0} {1}"),
    "spaced normals": "Normal X Normal Y Normal Z Z X Y\n" + rows(POINTS, "0 1 0 {2} {0} {1}"),
    "aligned names": "Scan Angle  Z  X  Y  Echo  Return Number\n"
    + rows(POINTS, "{0} {2} {0} {1} 2 1"),
    "fewer names": "z x y\n" + rows(POINTS, "{2} {0} {1} 1 2 3"),
    "axes in a remark": "# Z up, X right, Y forward\n" + XYZ,
    "bounds in a title": "Box from x 1 2 y 3 4 z 5 6\n" + rows(POINTS, "{} {} {} 1 2 3 4"),
    "spaced label": "Class ID X Y Z\n" + rows(POINTS, "2 {} {} {}"),
    "year above more rows": "2024\n" + XYZ * 17,
    "three rows": "".join(" ".join(map(str, axis)) + "\n" for axis in POINTS.T),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_points(write, form):
    chair.assert_points(write("cloud.txt", SAME[form]))


@pytest.mark.parametrize("form", ["plain", "semicolons", "counted scans", "title and footer"])
def test_blocks_join_up(write, any_block_size, form):
    chair.assert_points(write("cloud.txt", SAME[form]))


@pytest.mark.parametrize("marks", [",.", ".,", "'."])
def test_thousands_separators_are_understood(write, marks):
    text = rows(POINTS * 1e4, "{:,.2f};{:,.2f};{:,.2f}").translate(str.maketrans(",.", marks))
    chair.assert_points(write("cloud.csv", text), POINTS * 1e4)


def test_whole_coordinates_are_not_taken_for_a_numbering(write):
    grid = np.array([(x, y + 0.5, (x * y % 7) / 2) for x in range(40) for y in range(40)])
    chair.assert_points(write("grid.xyz", rows(grid, "{:.0f} {} {} 0.25")), grid)
    whole = np.unique((POINTS * 1e5).round(), axis=0)
    chair.assert_points(write("sorted.xyz", rows(whole, "{:.0f} {:.0f} {:.0f} 255")), whole)


def test_whole_coordinates_before_normals_stay_the_coordinates(write):
    normals = np.random.default_rng(0).normal(size=(len(POINTS), 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    whole = (POINTS * 1e6).round() + 1e6
    text = rows(np.c_[whole, normals], "{:.0f} {:.0f} {:.0f} {} {} {}")
    chair.assert_points(write("microns.xyz", text), whole)
    grid = np.c_[np.transpose(divmod(np.arange(len(POINTS)), 12)), POINTS[:, 1]]
    text = rows(np.c_[grid, normals], "{:.0f} {:.0f} {} {} {} {}")
    chair.assert_points(write("heights.xyz", text), grid)


def test_an_unnamed_index_is_passed_over_whatever_it_holds(write):
    whole = (POINTS * 1000).round()
    text = ",0,1,2\n" + rows(np.c_[whole[:, 1] - whole[:, 2], whole], "{},{},{},{}")
    chair.assert_points(write("cloud.csv", text), whole)


def test_a_wide_rasters_first_column_is_not_a_numbering(write):
    y, x = divmod(np.arange(3 * 997), 997)
    raster = np.c_[x, y, np.sin(x / 50) + y]
    chair.assert_points(write("a.xyz", rows(raster, "{} {} {} 0.5")), raster)


@pytest.mark.parametrize(
    "header",
    [
        "# SHOT LATITUDE_MEAN LONGITUDE_MEAN ELEVATION_MEAN",
        "id lat_ph lon_ph h_ph",
        "id decimalLatitude decimalLongitude elevationInMeters",
        "LFID GLAT GLON ZG",
        "id gps_lat gps_lon alt",
        "id Lat(deg) Long(deg) Ellipsoid_Height(m)",
    ],
)
@pytest.mark.parametrize("longitude", [10, 180])
def test_degrees_are_known_by_many_names_and_cross_the_date_line(write, header, longitude):
    degrees = POINTS / [55_660, 111_320, 1] + [longitude, 60, 0]
    degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
    found = read_points(write("a.txt", f"{header}\n" + rows(degrees, "7 {1} {0} {2}")), len(POINTS))
    np.testing.assert_allclose(found - found[0], POINTS - POINTS[0], atol=1e-4)


def test_named_degrees_become_metres_and_unnamed_ones_are_refused(write, refusal):
    degrees = rows(POINTS / [55_660, 111_320, 1] + [10, 60, 0], "{1},{0},{2}")
    found = read_points(write("cloud.csv", "lat,lon,alt\n" + degrees), len(POINTS))
    np.testing.assert_allclose(found - found[0], POINTS - POINTS[0], atol=1e-4)
    assert "longitude and latitude" in refusal("cloud.csv", degrees)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rows(POINTS, "{} {}"), "not three-dimensional"),
        ("x,y,intensity\n" + CSV, "named z"),
        (rows(np.random.default_rng(0).random((48, 64)), "{}," * 64), "64 numbers"),
        (CSV.replace(".", ","), "both the values and their decimals"),
        (rows(POINTS * 9000, "{:,.0f}\t{:,.0f}\t{:,.0f}"), "decimals or thousands"),
        ("500\n" + XYZ, "promises 500 points"),
        ("Point cloud with x y z\n" + rows(POINTS, "{} {} {} 7"), "if it is a title"),
        ("2024\n" + XYZ, "promises 2,024 points, but it holds 120"),
        (
            "Mirror Tilt Z X Y Echo Pulse Width\n" + rows(POINTS, "{0} {2} {0} {1} 2 1"),
            "hold blanks",
        ),
        (XYZ + "0.25 0.", "line 121 is cut short"),
        ("x,y,z\nabout 1,2,3\n" + CSV, "line 2 is not"),
        (CSV + "1,2,3e\n" + CSV, "line 121 is not"),
        ("nan nan nan\n" * 50, "no point has finite"),
        ("1 2 3\n" * 50, "at one place"),
        ("1 2 3\n", "too few points"),
        ("x y z\n", "not three-dimensional"),
    ],
    ids=lambda value: value[:24],
)
def test_a_faulty_or_ambiguous_table_is_refused_with_its_cause(refusal, text, cause):
    assert cause in refusal("cloud.csv", text)
