"""Finds the images in a folder that has a subfolder for each class, maybe under folders for the splits."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from epochal_worker.training.datasets import images
from epochal_worker.training.datasets.source import SPLIT_NAMES, DatasetError, Examples, Source, Splits, visible, warn

_SPLIT = re.compile(rf"(?:.*[-_ ])?({'|'.join(SPLIT_NAMES)})(?:[-_ ]?(?:set|data|images))?", re.IGNORECASE)

_Labelled = dict[Path, str]


def find(root: Path, size: int) -> Source:
    files = list(_walk(root))
    pictures = [path for path in files if path.suffix.lower() in images.SUFFIXES]
    splits = _by_split(root, pictures) or {"train": _by_class(root, pictures)}
    used = [path for labelled in splits.values() for path in labelled]
    if not used:
        raise DatasetError(
            "It has no IDX files, and no subfolders with images. Put each class in its own, as in cats/1.jpg."
        )
    _mention(root, set(files) - set(pictures), "not a known kind of image")
    _mention(root, set(pictures) - set(used), "not in the folder of a class")

    def read() -> Splits:
        parts = np.split(images.decode(used, size), np.cumsum([len(labelled) for labelled in splits.values()])[:-1])
        return {
            split: Examples(part, np.array(list(labelled.values())))
            for (split, labelled), part in zip(splits.items(), parts, strict=True)
        }

    return Source(used, read, f"size {size}")


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, except one that leads back up."""
    if (real := folder.resolve()) not in above:
        for path in visible(folder):
            yield from _walk(path, (*above, real)) if path.is_dir() else [path]


def _by_split(root: Path, pictures: list[Path]) -> dict[str, _Labelled]:
    """A split's folder has classes in it. Next to `car`, a folder `train` of images is itself a class."""
    splits: dict[str, _Labelled] = {}
    folders: dict[str, Path] = {}
    for folder in visible(root):
        if match := _SPLIT.fullmatch(folder.name):
            unpacked_twice = folder.is_dir() and visible(folder) == [folder / folder.name]
            if labelled := _by_class(folder / folder.name if unpacked_twice else folder, pictures):
                split = SPLIT_NAMES[match[1].lower()]
                if (first := folders.setdefault(split, folder)) != folder:
                    raise DatasetError(f"Both {first.name} and {folder.name} could be the {split} split. Rename one.")
                splits[split] = labelled
    if splits and "train" not in splits:
        other = min(folders.values()).name
        raise DatasetError(f"It has classes under {other}, but none under train. Add them, as in train/cats/1.jpg.")
    return splits


def _by_class(folder: Path, pictures: list[Path]) -> _Labelled:
    depth = len(folder.parts)
    return {
        path: unicodedata.normalize("NFC", path.parts[depth])  # macOS spells accents another way.
        for path in pictures
        if len(path.parts) > depth + 1 and path.parts[:depth] == folder.parts
    }


def _mention(root: Path, left_out: set[Path], why: str) -> None:
    if left_out:
        others = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        warn(f"Left out {min(left_out).relative_to(root)}{others}: {why}.")
