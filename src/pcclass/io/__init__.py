"""From the bytes of a 3D file to clouds and meshes."""

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.surface import Mesh
from pcclass.io.formats import is_supported
from pcclass.io.reading import clean_cloud, read_cloud, read_clouds, read_objects, read_points

__all__ = [
    "Cloud",
    "Mesh",
    "clean_cloud",
    "is_supported",
    "read_cloud",
    "read_clouds",
    "read_objects",
    "read_points",
]
