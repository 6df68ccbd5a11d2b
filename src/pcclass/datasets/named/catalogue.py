"""The named datasets: where they are published, and on what terms."""

import logging
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pcclass.datasets.layouts import TEST, TRAIN, Listing
from pcclass.datasets.layouts.arrays import listed_classes
from pcclass.datasets.named.layouts import Layout, ModelNetClouds, ModelNetMeshes, ScanObjectNN
from pcclass.errors import DatasetError, UsageError

log = logging.getLogger(__name__)


class Copy(NamedTuple):
    """A file as one mirror packs it. The checksum reads "algorithm:digest"."""

    url: str
    size: int
    checksum: str


class Package(NamedTuple):
    """A file to fetch, and its copies in the order they are tried."""

    name: str
    copies: tuple[Copy, ...]


@dataclass(frozen=True)
class NamedDataset:
    """A benchmark.

    packages: the files to fetch, which together hold it.
    also_in: a larger package that holds it too. It is fetched only for another dataset's sake.
    counts: the (training, test) sizes of its published forms.
    """

    name: str
    layout: Layout
    classes: tuple[str, ...]
    counts: tuple[tuple[int, int], ...]
    packages: tuple[Package, ...]
    terms: str
    must_accept_terms: bool = False
    also_in: Package | None = None

    @property
    def files(self) -> tuple[PurePosixPath, ...]:
        """For ScanObjectNN, the training and test file of this variant."""
        return self.layout.files if isinstance(self.layout, ScanObjectNN) else ()

    def listing(self, folder: Path, points: int = 1) -> Listing:
        """The files of the copy in `folder`, of whose clouds `points` will be used."""
        listing = self.layout.listing(folder, self.name, self.classes, points)
        sizes = [(f.part, 1 if isinstance(f.label, str) else len(f.label)) for f in listing.files]
        counts = tuple(sum(n for part, n in sizes if part == side) for side in (TRAIN, TEST))
        if not all(counts):
            raise DatasetError(f"a copy of {self.name} needs {self.layout.content}")
        if counts not in self.counts:
            log.warning(
                "This copy of %s has %d training and %d test objects; the published has %d and %d",
                *(self.name, *counts, *self.counts[0]),
            )
        return listing


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _published_once(url: str, size: int, checksum: str) -> Package:
    return Package(url.rpartition("/")[2], (Copy(url, size, checksum),))


MODELNET40_CLASSES = _names(
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser "
    "flower_pot glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano "
    "plant radio range_hood sink sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
)
MODELNET10_CLASSES = _names("bathtub bed chair desk dresser monitor night_stand sofa table toilet")
SCANOBJECTNN_CLASSES = _names(
    "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"
)
MODELNET_TERMS = "ModelNet (Wu et al., CVPR 2015), for academic research only"
SCANOBJECTNN_TERMS = (
    "ScanObjectNN's authors ask users to accept their terms at https://forms.gle/ZZRnnmaUdwfRucoy7"
)

_MODELNET40_HDF5 = Package(
    "modelnet40_ply_hdf5_2048.zip",
    (
        Copy(
            "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
            "d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip",
            435_335_111,
            "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
        ),
        Copy(
            "https://shapenet.cs.stanford.edu/media/modelnet40_ply_hdf5_2048.zip",
            435_212_151,
            "sha256:07670e237db72ece0f723b9abb571534c9ad655a6456b389646587dc72bb8bae",
        ),
    ),
)
_MODELNET40_MESHES = _published_once(
    "https://modelnet.cs.princeton.edu/ModelNet40.zip",
    2_039_180_837,
    "sha256:42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac",
)
_MODELNET10_MESHES = _published_once(
    "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
    473_402_300,
    "sha256:9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
)
_SCANOBJECTNN_ALL = _published_once(
    "https://hkust-vgd.ust.hk/scanobjectnn/h5_files.zip",
    13_099_259_542,
    "md5:36876af479f9ad39abad5ebcd89038dd",
)
_SCANOBJECTNN_MIRROR = "https://huggingface.co/datasets/cminst/ScanObjectNN/resolve/main/main_split"
_SCANOBJECTNN_HARDEST = (
    _published_once(
        f"{_SCANOBJECTNN_MIRROR}/training_objectdataset_augmentedrot_scale75.h5",
        253_395_628,
        "sha256:bd1ebda43155b112fac0ec9335723e66c4885449022002a2a8d370b56376eed5",
    ),
    _published_once(
        f"{_SCANOBJECTNN_MIRROR}/test_objectdataset_augmentedrot_scale75.h5",
        63_029_147,
        "sha256:f23822ee2f1e1d18331e91334d74adb10c8718d72d503bfa76ebe0a9348a7ea1",
    ),
)


def _scanobjectnn(
    name: str, pattern: str, counts: tuple[int, int], packages: tuple[Package, ...] = ()
) -> NamedDataset:
    return NamedDataset(
        name,
        ScanObjectNN(pattern.format("training"), pattern.format("test")),
        SCANOBJECTNN_CLASSES,
        (counts,),
        packages or (_SCANOBJECTNN_ALL,),
        SCANOBJECTNN_TERMS,
        must_accept_terms=True,
        also_in=_SCANOBJECTNN_ALL if packages else None,
    )


DATASETS = {
    dataset.name: dataset
    for dataset in (
        NamedDataset(
            "modelnet40",
            ModelNetClouds(),
            MODELNET40_CLASSES,
            ((9840, 2468), (9843, 2468)),
            (_MODELNET40_HDF5,),
            MODELNET_TERMS,
        ),
        NamedDataset(
            "modelnet40-mesh",
            ModelNetMeshes(),
            MODELNET40_CLASSES,
            ((9843, 2468),),
            (_MODELNET40_MESHES,),
            MODELNET_TERMS,
        ),
        NamedDataset(
            "modelnet10",
            ModelNetMeshes(),
            MODELNET10_CLASSES,
            ((3991, 908),),
            (_MODELNET10_MESHES,),
            MODELNET_TERMS,
        ),
        _scanobjectnn(
            "scanobjectnn",
            "main_split/{}_objectdataset_augmentedrot_scale75.h5",
            (11416, 2882),
            _SCANOBJECTNN_HARDEST,
        ),
        _scanobjectnn("scanobjectnn-obj-bg", "main_split/{}_objectdataset.h5", (2309, 581)),
        _scanobjectnn("scanobjectnn-obj-only", "main_split_nobg/{}_objectdataset.h5", (2309, 581)),
    )
}


def find_named(name: str) -> NamedDataset | None:
    """The dataset of that name, however it is cased, or None."""
    name = name.lower().replace("_", "-")
    return DATASETS.get("scanobjectnn" if name == "scanobjectnn-pb-t50-rs" else name)


def named(name: str) -> NamedDataset:
    """The dataset of that name."""
    if dataset := find_named(name):
        return dataset
    raise UsageError(f"no dataset is named {name!r}; the names are {', '.join(DATASETS)}")


def recognise(folder: Path) -> NamedDataset | None:
    """The HDF5 benchmark that `folder` is a copy of, if any."""
    names = [PurePosixPath(folder.name, path.name) for path in folder.glob("*.h5")]
    modelnet = DATASETS["modelnet40"]
    if modelnet.layout.needed(names):
        # People also put their own classes in this layout.
        classes, known = set(listed_classes(folder)), set(modelnet.classes)
        is_named = "modelnet40" in folder.name.lower() and (folder / "ply_data_train0.h5").exists()
        return modelnet if classes == known or (classes <= known and is_named) else None
    variants = (dataset for dataset in DATASETS.values() if dataset.files)
    return next((variant for variant in variants if len(variant.layout.needed(names)) == 2), None)
