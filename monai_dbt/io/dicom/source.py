"""A multi-frame DICOM file, or a series with a file for each slice, as a volume."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.uid import BreastTomosynthesisImageStorage

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.parallel import map_in_threads
from monai_dbt.io.dicom import geometry, pixels
from monai_dbt.io.dicom.header import Header, numbers_of, read_header, study_side_and_view
from monai_dbt.io.dicom.kinds import READABLE, VAGUE, Kind, classify, explain, may_hold_slabs, sop_class_of
from monai_dbt.io.dicom.windows import frame_window
from monai_dbt.io.source import VolumeSource, require_size

_INSTANCE = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")  # some anonymisers give all files one UID
_VIEWS_OF_AN_EXAM, _MORE_THAN_AN_EXAM = 4, 12


@dataclass(frozen=True, slots=True)
class Item:
    """The little that is kept of each file during a scan. ``alone`` is what it is if it has no series.

    ``size`` is its rows and columns, ``number`` its InstanceNumber and ``position`` its place; they may be empty.
    """

    path: Path
    kind: Kind
    description: str
    instance: str
    series: tuple[str, ...]
    frames: int
    alone: Kind
    size: tuple[str, str]
    number: tuple[float, ...]
    position: tuple[float, ...]

    @classmethod
    def of(cls, header: Header) -> "Item":
        """Classify a file."""
        kind = classify(header)
        series = tuple(map(header.text, ("SeriesInstanceUID", "ImageLaterality", "ViewPosition")))
        one_frame_volume = kind is Kind.SLICE and sop_class_of(header) == BreastTomosynthesisImageStorage
        return cls(
            header.path,
            kind,
            explain(header, kind),
            header.text("SOPInstanceUID") and " ".join(map(header.text, _INSTANCE)),
            series if series[0] else (str(header.path.parent), *series),
            header.frames,
            Kind.SYNTHESISED if one_frame_volume else kind,
            (header.text("Rows"), header.text("Columns")),
            tuple(numbers_of(header.dataset, "InstanceNumber")[:1]),
            tuple(numbers_of(header.dataset, "ImagePositionPatient")),
        )

    @classmethod
    def read(cls, path: Path) -> "Item":
        """Classify a file from as little of its header as will do."""
        with reading(path):
            return cls.of(identifying_header(path))

    def as_image(self) -> "Item":
        """Treat an image of another modality as tomosynthesis."""
        kind = Kind.VOLUME if self.frames > 1 else Kind.SLICE
        return replace(self, kind=kind, alone=kind) if self.kind is Kind.OTHER_MODALITY else self


def identifying_header(path: Path) -> Header:
    """A file's header, without the per-frame groups unless it takes them to tell what the file holds."""
    header = read_header(path, brief=True)
    uncounted = header.pixel_start is None and "Rows" in header.dataset and header.frames == 1
    return read_header(path) if uncounted or may_hold_slabs(header) else header


def group_series(items: Iterable[Item]) -> list[list[Item]]:
    """One group for each series of one-frame slices, slabs or projections, and one for each other file.

    A second copy of a slice is dropped. A one-frame Breast Tomosynthesis file without a series is synthesised 2D.
    Files that do not say what they are count as slices if their series forms a stack.
    """
    groups: dict[Hashable, dict[Hashable, Item]] = {}
    for item in items:
        in_series = (
            item.frames == 1 and item.kind in {Kind.SLICE, Kind.SLABS, Kind.PROJECTIONS, Kind.OTHER_MODALITY} | VAGUE
        )
        members = groups.setdefault((item.kind, item.series) if in_series else item.path, {})
        members.setdefault(item.instance or item.path, item)
    found = []
    for group in (list(members.values()) for members in groups.values()):
        if group[0].kind not in VAGUE:
            found.append(group)
        elif _forms_a_stack(group):
            found.append([replace(item, kind=Kind.SLICE, description=Kind.SLICE.value) for item in group])
        else:
            found += [[item] for item in group]
    for group in found:
        if len(group) == 1 and group[0].alone is not group[0].kind:
            group[0] = replace(group[0], kind=group[0].alone, description=group[0].alone.value)
    return found


def _forms_a_stack(series: Sequence[Item]) -> bool:
    """Whether files of one size each have a position of their own, or are numbered as no exam's views would be."""
    if len(series) < 2 or len({item.size for item in series}) > 1:
        return False
    if len({item.position for item in series} - {()}) == len(series):
        return True
    numbers = {number for item in series for number in item.number}
    if len(numbers) < len(series) or len(series) <= _VIEWS_OF_AN_EXAM:
        return False
    span = max(numbers) - min(numbers) + 1
    return span == len(series) or (len(series) > _MORE_THAN_AN_EXAM and span < 2 * len(series))  # some may be missing


class DicomSource(VolumeSource):
    """``frames`` gives each slice's file header and its frame there, counted from 0."""

    format = "DICOM"

    def __init__(self, path: Path, headers: Sequence[Header], kind: Kind) -> None:
        layouts = {_layout(header) for header in headers}
        if len(layouts) > 1:
            raise InputError(f"{path}: the slices of the series differ in size or pixel type.")
        rows, columns, dtype = layouts.pop()
        shape = (sum(header.frames for header in headers), rows, columns)
        require_size(path, shape, dtype)
        for header in headers:
            pixels.require_whole(header)

        self.kind = Kind.VOLUME if kind is Kind.SLICE and len(headers) > 1 else kind
        self.frames = [(header, frame) for header in _in_order(path, headers) for frame in range(header.frames)]
        along, middle = geometry.depths(self.frames), self.frames[shape[0] // 2]
        slice_steps = geometry.slice_steps(middle, along)
        super().__init__(path, shape, dtype, pixel_steps=geometry.pixel_steps(middle), slice_steps=slice_steps)
        self.files = list(dict.fromkeys(header.path for header, _ in self.frames))
        self.study, self.side, self.view = map(study_side_and_view(middle[0]).get, ("study", "side", "view"))
        self.windows = [frame_window(header, frame) for header, frame in self.frames]
        if along is not None:
            self._check_positions(along)
            self.affine = geometry.patient_affine(self.frames)
        if geometry.pixel_steps(self.frames[0]) != geometry.pixel_steps(self.frames[-1]):
            self.notes.append("The pixel spacing changes from slice to slice; that of the middle slice is used.")

    def _check_positions(self, along: np.ndarray) -> None:
        steps = geometry.steps_between(along)
        if geometry.has_gap(steps):
            gap = f"a gap of {steps.max():g} mm between slices that are otherwise {np.median(steps):g} mm apart"
            if len(self.files) > 1:
                raise InputError(f"{self.path}: files of the series are missing: there is {gap}. Copy it again.")
            self.notes.append(f"There is {gap}.")
        if steps.all() and abs(np.sign(np.diff(along)).sum()) != len(steps):
            self.order = np.argsort(along).tolist()
            self.notes.append("The frames are not stored in order of position.")

    @property
    def reduces(self) -> bool:
        return self._possible_reduction > 0

    @cached_property
    def _possible_reduction(self) -> int:
        with reading(self.path):
            return pixels.possible_reduction(*self.frames[0])

    def _decode(self, indices: list[int], reduce: int) -> np.ndarray:
        reduce = reduce and min(reduce, self._possible_reduction)
        array = np.empty((len(indices), *(math.ceil(side / 2**reduce) for side in self.shape[1:])), self.dtype)

        def decode(position: int) -> None:
            header, frame = self.frames[indices[position]]
            with reading(header.path):
                pixels.decode_frame(header, frame, array[position], reduce)

        map_in_threads(decode, range(len(indices)))
        return array


def open_dicom(path: Path, files: Sequence[Path], any_modality: bool = False) -> DicomSource:
    """Open the one image among ``files``. A volume is preferred to the 2D images and reports that lie beside it."""
    headers = {file: read_header(file) for file in files}
    items = [Item.of(header) for header in headers.values()]
    if any_modality:
        items = [item.as_image() for item in items]
    found = group_series(items)
    readable = [group for group in found if group[0].kind in READABLE]
    chosen = [group for group in readable if group[0].kind in (Kind.VOLUME, Kind.SLICE)] or readable
    if not chosen:
        header = headers[files[0]]
        raise InputError(f"{header.path} is {explain(header, classify(header))}.")
    if len(chosen) > 1:
        raise InputError(f"{path} holds {len(chosen)} images or series. Name one file, or give each series a folder.")
    return DicomSource(path, [headers[item.path] for item in chosen[0]], chosen[0][0].kind)


def _layout(header: Header) -> tuple[int, int, np.dtype]:
    dtype = pixels.stored_type(header)
    return int(header.dataset.get("Rows") or 0), int(header.dataset.get("Columns") or 0), dtype


def _in_order(path: Path, headers: Sequence[Header]) -> Sequence[Header]:
    """The files of a series by position, or by InstanceNumber where positions do not tell them apart."""
    if len(headers) == 1:
        return headers
    along = geometry.depths([(header, 0) for header in headers])
    if along is not None:
        if not geometry.steps_between(along).all():
            raise InputError(f"{path}: several files of the series lie at one position, so it is not one volume.")
        return [headers[index] for index in np.argsort(along)]
    numbered = {tuple(numbers_of(header.dataset, "InstanceNumber")): header for header in headers}
    if len(numbered) < len(headers) or () in numbered:
        raise InputError(f"{path}: the slices have neither positions nor instance numbers that give their order.")
    numbers = sorted(numbered)
    if geometry.has_gap(steps := np.diff([number[0] for number in numbers])):
        raise InputError(
            f"{path}: files of the series are missing: there is a gap after InstanceNumber "
            f"{numbers[steps.argmax()][0]:g}. Copy it again."
        )
    return [numbered[number] for number in numbers]
