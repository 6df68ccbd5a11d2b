"""A folder for each class, with or without train and test folders in either nesting."""

import os
from pathlib import Path

from pcclass.datasets.dataset import Skipped
from pcclass.datasets.layouts import (
    PART_NAMES,
    LabelledFile,
    Listing,
    part_of_folder,
    read_like_predict,
)
from pcclass.errors import DatasetError
from pcclass.io.formats import extension
from pcclass.io.walking import Found, as_text, is_hidden, is_side_file, walk
from pcclass.runtime.text import some_of


def unwrapped(folder: Path) -> Path:
    """`folder`, or the one folder that it merely wraps, as unpacking an archive leaves it."""
    with os.scandir(folder) as entries:
        content = [
            entry
            for entry in entries
            if not is_hidden(entry.name) and (entry.is_dir() or not is_side_file(entry.name))
        ]
    if len(content) != 1 or not content[0].is_dir(follow_symlinks=False):
        return folder
    return folder if content[0].name.lower() in PART_NAMES else unwrapped(Path(content[0]))


def list_folder(root: Path) -> Listing:
    """Label the files under `root` by their folders. With no class folders, `root` is the class."""
    found = [file for file in walk(str(root)) if not file.is_side_file]
    formats = int(_is_sorted_by_format([file for file in found if not file.fault]))
    places = [file.folders[formats:] for file in found if not file.fault]
    splits = _split_folders(root, places)
    is_one_class = all(not folders or folders in splits for folders in places)

    listing = Listing([], read_like_predict, "like predict")
    for file in found:
        folders = (as_text(root.name), *file.folders) if is_one_class else file.folders
        name, folders = "/".join((*folders, file.name)), folders[formats:]
        depth = int(not is_one_class and folders[:1] in splits)  # That of the class's folder.
        if file.fault or len(folders) <= depth:
            listing.skipped.append(Skipped(name, file.fault or "it is in no class folder"))
        else:
            parts = filter(None, map(part_of_folder, folders[:depth] + folders[depth + 1 :]))
            listing.files.append(LabelledFile(file.path, name, folders[depth], next(parts, None)))
    return listing


def _is_sorted_by_format(files: list[Found]) -> bool:
    """Whether the top folders are formats with the classes inside, as in obj/nut and stl/bolt."""
    if not all(any(not part_of_folder(name) for name in file.folders[1:]) for file in files):
        return False
    tops = {file.folders[0] for file in files}
    named = {f.folders[0] for f in files if extension(f.name) == f.folders[0].lower()}
    return bool(tops) and named == tops


def _split_folders(root: Path, places: list[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Which folders directly under `root` are splits, and not classes."""
    tops = {folders[:1] for folders in places if folders}
    marked = {top for top in tops if part_of_folder(top[0])}
    others = tops - marked
    inside = {folders[1:2] for folders in places if folders[:1] in marked}
    if not others or inside <= others:  # The second is bolt, nut, test/bolt and test/nut.
        return marked
    if len(marked) == 1 and not inside & others:  # A class, as in car, bus and train.
        return set()
    raise DatasetError(
        f"{root} has {some_of(sorted(top[0] for top in others))} beside its split folders, so it "
        "is unclear which folders are classes; move them into a split folder, or away"
    )
