"""From the bytes of a 3D file to points."""

from pcclass.clouds.cloud import Cloud
from pcclass.io.formats import is_supported
from pcclass.io.reading import clean_cloud, read_clouds, read_points

__all__ = ["Cloud", "clean_cloud", "is_supported", "read_clouds", "read_points"]
