"""Writes a dataset as pictures and COCO annotations, for other detectors to train and predict on."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from monai_dbt.core.dataset import SPLITS, Case, Dataset
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, atomic_path, file_name, write_json
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.exchange.coco import CASE_FIELDS
from monai_dbt.io.folders.validation import lesions_by_case, require_sound
from monai_dbt.io.pictures import as_picture
from monai_dbt.io.volumes import open_case

Entry = dict[Any, Any]

_SLICES_AT_ONCE = 8


def export_coco(dataset: Dataset, folder: PathLike, all_slices: bool = False) -> list[Path]:
    """Write windowed 8-bit pictures under ``images/`` and return the COCO files written beside that folder.

    ``annotations.json`` has every labelled case, and ``train.json`` and so on those of a split; ``unlabelled.json`` has
    the rest, which must never be negatives. A box stands on each slice within its lesion's depth. Training cases give
    only their lesions' slices, or the middle one if they have none, unless ``all_slices`` is set.
    The files of an earlier export are replaced; a folder with other COCO files of these names is refused.

    Examples:
        >>> from monai_dbt import io
        >>> one = io.read_dataset("cohort").split("train").select(["sim0-00000"])
        >>> [file.name for file in io.export_coco(one, "coco")]
        ['annotations.json', 'train.json']
    """
    folder = Path(folder)
    dataset = require_sound(dataset)
    for file in _earlier_export(folder):  # an old val.json would share patients with the new train.json
        file.unlink()
    kind = dataset.lesions.get("kind", pd.Series(index=dataset.lesions.index)).astype(object).fillna("mass")
    lesions = lesions_by_case(replace(dataset, lesions=dataset.lesions.assign(kind=kind)))
    kinds = sorted(set(kind), key=lambda name: (name != "mass", name))
    categories = {kind: number for number, kind in enumerate(kinds or ["mass"], start=1)}

    def write_case(pair: tuple[Case, Entry]) -> list[Entry]:
        case, row = pair
        fields = {name: row[name] for name in CASE_FIELDS if not pd.isna(row.get(name))}
        sparse = row.get("split") == "train" and not all_slices
        return [image | fields for image in _write_pictures(case, lesions.get(case.id, []), sparse, folder / "images")]

    pairs = list(zip(dataset, dataset.cases.to_dict("records"), strict=True))
    written = map_in_threads(write_case, pairs, progress="Writing pictures")
    images: list[Entry] = [
        {"id": number} | image for number, image in enumerate((i for case in written for i in case), start=1)
    ]
    labelled = set(dataset.cases.loc[dataset.cases["labelled"], "case"])
    parts: dict[str, list[Entry]] = {}
    for image in images:
        names = ["annotations", image.get("split")] if image["case"] in labelled else ["unlabelled"]
        for name in filter(None, names):
            parts.setdefault(name, []).append(image)
    for name, part in parts.items():
        content: Entry = {
            "info": {"description": dataset.name, "format_version": 1},
            "images": part,
            "categories": [{"id": number, "name": kind} for kind, number in categories.items()],
        }
        if name != "unlabelled":
            content["annotations"] = _annotations(part, lesions, categories)
        write_json(folder / f"{name}.json", content)
    return [folder / f"{name}.json" for name in parts]


def _earlier_export(folder: Path) -> list[Path]:
    files = [file for name in ("annotations", "unlabelled", *SPLITS) if (file := folder / f"{name}.json").exists()]
    for file in files:
        with reading(file):
            match json.loads(file.read_bytes()):
                case {"info": {"format_version": _}}:
                    continue
        raise InputError(f"{file} was not written by an export and would be lost. Choose another output folder.")
    return files


def _shows(lesion: Entry, index: int) -> bool:
    return index == lesion["slice"] or abs(index - lesion["slice"]) < lesion["depth"] / 2


def _write_pictures(case: Case, lesions: list[Entry], sparse: bool, folder: Path) -> list[Entry]:
    source = open_case(case)
    count, rows, columns = source.shape
    indices = list(range(count))
    if sparse:
        indices = [index for index in indices if any(_shows(lesion, index) for lesion in lesions)] or [count // 2]
    # Some tools report a picture's name as its id. One that is no number cannot pass for another picture's id.
    names = [f"{file_name(case.id)}/slice{index:04}.png" for index in indices]
    for start in range(0, len(indices), _SLICES_AT_ONCE):
        part = source.read(indices[start : start + _SLICES_AT_ONCE])
        for position, name in enumerate(names[start : start + _SLICES_AT_ONCE]):
            with atomic_path(folder / name) as partial:
                as_picture(part.windowed(position)).save(partial, compress_level=1)
    spacing = {"pixel_mm": source.spacing[1]} if source.pixel_source != "assumed" else {}
    spacing |= {"slice_mm": source.spacing[0]} if source.slice_source != "assumed" else {}
    return [
        {"file_name": name, "width": columns, "height": rows, "case": case.id, "slice": index, "slices": count}
        | spacing
        for index, name in zip(indices, names, strict=True)
    ]


def _annotations(images: list[Entry], lesions: dict[str, list[Entry]], categories: dict[str, int]) -> list[Entry]:
    shown = [
        (image, lesion)
        for image in images
        for lesion in lesions.get(image["case"], [])
        if _shows(lesion, image["slice"])
    ]
    return [
        {
            "id": number,
            "image_id": image["id"],
            "category_id": categories[lesion["kind"]],
            "bbox": [lesion[name] for name in ("x", "y", "width", "height")],
            "area": lesion["width"] * lesion["height"],
            "iscrowd": int(lesion["ignore"]),
            "central_slice": lesion["slice"],
            "depth": None if pd.isna(lesion["depth"]) else lesion["depth"],
        }
        for number, (image, lesion) in enumerate(shown, start=1)
    ]
