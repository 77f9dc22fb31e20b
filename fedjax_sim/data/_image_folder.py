"""The `image_folder` source: pictures in a folder per class."""

import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from fedjax_sim._errors import InputError
from fedjax_sim._options import Whole
from fedjax_sim.data import _pictures, limits
from fedjax_sim.data._arrays import from_arrays
from fedjax_sim.data._paths import is_hidden, natural_order
from fedjax_sim.data._pictures import SUFFIXES, Size, height_and_width
from fedjax_sim.data.cuts import Share, Ties, joined, split_off
from fedjax_sim.data.dataset import Dataset, Origin
from fedjax_sim.data.folder import files_checksum

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDES = ("train", "training", "val", "valid", "validation", "test", "testing")
_LARGEST_KEPT = 64  # pixels a side
_FEWEST_GROUPS = 5  # a class with fewer folders in it is sorted into kinds, not by patient


class _Picture(NamedTuple):
    path: Path
    label: str
    folder: str
    held_out: bool
    below: str  # the folder under its class's that it lies in, if any


class _Header(NamedTuple):
    shape: tuple[int, int]
    grey: bool
    deep_colours: bool

    @classmethod
    def of(cls, image: "Image") -> "_Header":
        return cls((image.height, image.width), _pictures.is_grey(image), _pictures.has_deep_colours(image))


def image_folder(
    *,
    path: Path,
    test_path: Path | None = None,
    size: Size | None = None,
    channels: Literal[1, 3] | None = None,
    by_folder: bool = False,
    skip_damaged: bool = False,
    test_fraction: Share = 0.2,
    split_seed: Whole = 0,
) -> Dataset:
    """Your pictures in a folder per class: `path/CLASS/`, or `path/train/CLASS/` and `path/test/CLASS/`.

    Args:
        size: a side, or (height, width). By default pictures of one size up to 64×64 keep it, and others become 64×64.
        channels: by default 1 if every picture is grey, and otherwise 3.
        by_folder: the layout is `path/SITE/CLASS/`, and SITE is the column `folder`.
        skip_damaged: count a picture that cannot be decoded as skipped, instead of stopping.
    """
    skipped: Counter[str] = Counter()
    pictures = _list_pictures(path, test_path, by_folder, skipped)
    if size is not None:
        _refuse_large(len(pictures), height_and_width(size), channels or 1)
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of large pictures; the limit here is lower
        headers = [_pictures.attempt(picture.path, _Header.of, skip_damaged) for picture in pictures]
        shapes = {header.shape for header in headers if header}
        height, width = _default_size(shapes) if size is None else height_and_width(size)
        depth = channels or (1 if all(header.grey for header in headers if header) else 3)
        _refuse_large(len(pictures), (height, width), depth)
        x, good, scans = _decode(pictures, (height, width, depth), skip_damaged)
    skipped["damaged"] += int((~good).sum())
    _refuse_crushed(x, pictures, good & [bool(header and header.deep_colours) for header in headers])

    _, y, folders, test, below = (np.array(values, object) for values in zip(*pictures, strict=True))
    if len(set(y[good])) < 2:
        raise InputError(f"data.path: {path} should hold a folder of pictures for each class, and has fewer than two")
    checksums = [files_checksum([picture.path]) if fine else "" for picture, fine in zip(pictures, good, strict=True)]
    test, ties, split = test.astype(bool), _ties(checksums, y, below), "test folder"
    if not test.any():
        test[good] = split_off(np.unique(y[good], return_inverse=True)[1], ties[good], test_fraction, split_seed)
        split = "stratified" if ties.groups is None else "grouped"
    elif unseen := sorted(set(y[test]) - set(y[~test])):
        raise InputError(f"the test pictures have the class {unseen[0]!r}, but no training folder has that name")
    elif test_fraction != 0.2:
        raise InputError("data.test_fraction has no effect, since the test pictures have a folder of their own")
    train, test = good & ~test, good & test

    notes = [] if shapes == {(height, width)} else [f"pictures of {len(shapes):,} size(s) resized to {height}×{width}"]
    if scans:
        fitted = [pixels for at, pixels in scans.items() if train[at]] or list(scans.values())
        black, white = _pictures.black_and_white(min(map(np.min, fitted)), max(map(np.max, fitted)))
        for at, pixels in scans.items():
            x[at] = np.round((pixels - black) * (255 / (white - black))).clip(0, 255)
        notes.append(f"in pictures of more than 8 bits, {black:g} is black and {white:g} is white")
    if not by_folder and (shared := set.intersection(*(set(below[y == label]) for label in set(y))) - {""}):
        notes.append(
            f"every class has a folder {min(shared)!r} in it; if those inner folders are the classes, "
            "set data.by_folder to true"
        )
    columns, test_columns = ({"folder": folders[side]} if by_folder else {} for side in (train, test))
    data = from_arrays(x[train], y[train], x[test], y[test], columns=columns, test_columns=test_columns)
    # The pictures of a test folder are numbered after the others, wherever they lie.
    numbers = np.argsort(np.argsort([picture.held_out for picture in pictures], kind="stable"))
    origin = Origin(hashlib.sha256(" ".join(checksums).encode()).hexdigest(), numbers[train], numbers[test])
    report = {"rows_read": int(good.sum()), "split": split, "skipped_files": dict(+skipped), "notes": notes}
    return replace(data, report=report, origin=origin, ties=ties[train])


def _default_size(shapes: set[tuple[int, int]]) -> tuple[int, int]:
    shape = next(iter(shapes)) if len(shapes) == 1 else None
    return shape if shape and max(shape) <= _LARGEST_KEPT else (_LARGEST_KEPT, _LARGEST_KEPT)


def _decode(
    pictures: Sequence[_Picture], shape: tuple[int, int, int], skip_damaged: bool
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """The pixels, a mask of the pictures that could be read, and by number those that still have to be scaled."""
    x = np.zeros((len(pictures), *shape), np.uint8)
    scans: dict[int, np.ndarray] = {}

    def decode(at: int) -> bool:
        pixels = _pictures.attempt(pictures[at].path, lambda image: _pictures.resized(image, *shape), skip_damaged)
        if pixels is not None:
            (x if pixels.dtype == np.uint8 else scans)[at] = pixels
        return pixels is not None

    with ThreadPoolExecutor() as pool:
        return x, np.fromiter(pool.map(decode, range(len(pictures))), bool), scans


def _refuse_crushed(x: np.ndarray, pictures: Sequence[_Picture], deep_colours: np.ndarray) -> None:
    if deep_colours.any() and (brightest := max(x[at].max() for at in np.flatnonzero(deep_colours))) < 64:
        raise InputError(
            f"{pictures[int(deep_colours.argmax())].path} has 16 bits a colour. Only the upper 8 can be read, and "
            f"those hold {brightest + 1} levels. Save such pictures as 16-bit grey, or stretch them to 8 bits"
        )


def _ties(checksums: Sequence[str], labels: np.ndarray, below: np.ndarray) -> Ties:
    """Copies of one file stay together, and so do the pictures of a folder, such as a patient's, within a class."""
    files = pd.factorize(np.array(checksums, object))[0]
    counts = np.bincount(files)[files]
    copies = np.where((counts > 1) & (counts <= max(2, len(files) // 10)), files, -1)  # not the many blank frames
    by_patient = (below != "") & (pd.Series(below).groupby(labels).transform("nunique") >= _FEWEST_GROUPS)
    folders = np.where(by_patient, pd.factorize(below)[0], -1)
    return Ties(joined([copies, folders]), stratify=True) if max(copies.max(), folders.max()) >= 0 else Ties()


def _refuse_large(pictures: int, size: tuple[int, int], channels: int) -> None:
    values = pictures * size[0] * size[1] * channels
    limits.refuse_above(limits.PIXEL_VALUES, values, "values (pictures × pixels × channels)", "Lower data.size")


def _list_pictures(path: Path, test_path: Path | None, by_folder: bool, skipped: Counter[str]) -> Sequence[_Picture]:
    roots = [(path.expanduser(), False)] + ([] if test_path is None else [(test_path.expanduser(), True)])
    pictures = []
    for root, held_out in roots:
        if not root.is_dir():
            raise InputError(f"{'data.test_path' if held_out else 'data.path'}: {root} is not a folder")
        for file in sorted(_files_under(root), key=natural_order):
            parts = list(file.relative_to(root).parts[:-1])
            # A level that names the split may stand above the class, and above or below the site.
            sides = [at for at, part in enumerate(parts[:-1][: 1 + by_folder]) if part.lower() in _SIDES]
            side = parts.pop(sides[0]).lower() if sides else ""
            if is_hidden(file.relative_to(root)) or file.suffix.lower() not in SUFFIXES:
                skipped["not a picture"] += 1
            elif len(parts) < 1 + by_folder:
                skipped["not in a class folder"] += 1
            else:
                is_test, below = held_out or side in ("test", "testing"), "".join(parts[1 + by_folder :][:1])
                pictures.append(_Picture(file, parts[by_folder], parts[0], is_test, below))
    if not pictures:
        raise InputError(f"data.path: no pictures in {path}/{'SITE/' * by_folder}CLASS/ ({', '.join(SUFFIXES)})")
    return pictures


def _files_under(root: Path) -> Iterator[Path]:
    """Linked folders are followed, each once."""
    seen = set()
    for folder, inside, files in os.walk(root, followlinks=True):
        inside.sort()
        if (real := Path(folder).resolve()) in seen:
            inside.clear()
        else:
            seen.add(real)
            yield from (Path(folder, name) for name in files)
