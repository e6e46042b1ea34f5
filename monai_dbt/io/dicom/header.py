"""A DICOM file's header, read without touching its pixels."""

import math
import re
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from monai_dbt.core.dataset import side_and_view
from monai_dbt.core.errors import InputError, reading

_PIXEL_DATA = (0x7FE0, 0x0010)
_FIRST_PIXEL_TAG, _PER_FRAME_TAG = 0x7FE00008, 0x52009230
_UNDEFINED_LENGTH, _FRAGMENT = 0xFFFFFFFF, b"\xfe\xff\x00\xe0"
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  ")  # JPEG and JPEG-LS, JPEG 2000, JP2
_BCS_DBT_PATIENT = re.compile("DBT-P[0-9]{5}")


class View(NamedTuple):
    """A mammographic view: its SNOMED codes, and the source's angle from above towards the patient's midline."""

    code: str
    old_code: str
    meaning: str
    angle_deg: float


VIEWS = {
    "cc": View("399162004", "R-10242", "cranio-caudal", 0),
    "xccl": View("399192008", "R-1024A", "cranio-caudal exaggerated laterally", 0),
    "xccm": View("399101009", "R-1024B", "cranio-caudal exaggerated medially", 0),
    "mlo": View("399368009", "R-10226", "medio-lateral oblique", 45),
    "ml": View("399260004", "R-10224", "medio-lateral", 90),
    "iso": View("441555000", "R-40AAA", "inferomedial to superolateral oblique", 135),
    "fb": View("399196006", "R-10244", "caudo-cranial", 180),
    "lmo": View("399099002", "R-10230", "latero-medial oblique", -135),
    "lm": View("399352003", "R-10228", "latero-medial", -90),
    "sio": View("399188001", "R-102D0", "superolateral to inferomedial oblique", -45),
}
_CODED_VIEWS = {code: name.upper() for name, view in VIEWS.items() for code in (view.code, view.old_code)}


@dataclass(frozen=True, eq=False)
class Header:
    """``pixel_start`` is the file offset of the pixel data's value, or None in a file without any.

    ``pixel_bytes`` is the length of that value, unless it is ``encapsulated`` in fragments.
    """

    path: Path
    dataset: pydicom.Dataset
    syntax: UID
    pixel_start: int | None
    pixel_bytes: int = 0

    @property
    def encapsulated(self) -> bool:
        """Whether the pixel data is a run of compressed fragments."""
        return self.pixel_bytes == _UNDEFINED_LENGTH

    @cached_property
    def stated_frames(self) -> int:
        """NumberOfFrames or, where that is absent or 0, the number of per-frame groups; 0 if there are none."""
        return int(self.dataset.get("NumberOfFrames") or 0) or len(self._per_frame)

    @cached_property
    def frames(self) -> int:
        """The number of frames. The pixel data has the last word on whether a file is a single image."""
        return self.stated_frames if self.stated_frames > 1 else max(self.held_frames, 1)

    @cached_property
    def held_frames(self) -> int:
        """How many whole frames the pixel data holds, whatever the header says. Nothing is decoded."""
        if self.pixel_start is None:
            return 0
        size = self.path.stat().st_size
        if not self.encapsulated:
            factors = ("Rows", "Columns", "BitsAllocated", "SamplesPerPixel")
            frame_bits = math.prod(int(self.dataset.get(keyword) or 1) for keyword in factors)
            return 8 * min(self.pixel_bytes, size - self.pixel_start) // frame_bits
        starts, end = [], self.pixel_start
        with self.path.open("rb", buffering=0) as file:
            while file.seek(end) and (item := file.read(16))[:4] == _FRAGMENT:
                end += 8 + int.from_bytes(item[4:8], "little")
                starts.append(item[8:])
        begun = sum(self.syntax == RLELossless or start.startswith(_FRAME_STARTS) for start in starts[1:])
        return max((begun or len(starts) - 1) - (end > size), 0)  # the first item is the offset table

    def text(self, keyword: str) -> str:
        """A top-level attribute as text; empty where it is absent."""
        return str(self.dataset.get(keyword) or "").strip()

    def holder(self, group: str, keyword: str, frame: int = 0) -> pydicom.Dataset:
        """Where an attribute has a value: the frame's own functional group, else the shared one, else the top level."""
        for sequence, index in ((self._per_frame, frame), (self._shared, 0)):
            items = sequence[index].get(group) if index < len(sequence) else None
            if items and keyword in items[0] and not items[0][keyword].is_empty:
                return items[0]
        return self.dataset

    def numbers(self, group: str, keyword: str, frame: int = 0) -> list[float]:
        """A frame's attribute as numbers; empty where it is absent, malformed or not finite."""
        return numbers_of(self.holder(group, keyword, frame), keyword)

    @cached_property
    def _per_frame(self) -> list[pydicom.Dataset]:
        return list(self.dataset.get("PerFrameFunctionalGroupsSequence") or ())

    @cached_property
    def _shared(self) -> list[pydicom.Dataset]:
        return list(self.dataset.get("SharedFunctionalGroupsSequence") or ())


def values_of(dataset: pydicom.Dataset, keyword: str) -> list[Any]:
    """An attribute's values, however many it has."""
    value = dataset.get(keyword)
    return list(value) if isinstance(value, MultiValue | list) else [] if value in (None, "") else [value]


def numbers_of(dataset: pydicom.Dataset, keyword: str) -> list[float]:
    """An attribute as numbers; empty where it is absent, malformed or not finite."""
    try:
        numbers = [float(value) for value in values_of(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return numbers if np.isfinite(numbers).all() else []


def is_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does, with or without the preamble."""
    with reading(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(132)
    return start[128:] == b"DICM" or (
        start[:2] == b"\x08\x00" and start[2] <= 0x18 and start[3] == 0 if len(start) > 8 else False
    )


def read_header(path: Path, brief: bool = False) -> Header:
    """Parse a file up to its pixel data; if ``brief``, only up to the per-frame groups, which take most of the time."""

    def is_end(tag: int, *_: object) -> bool:
        return _FIRST_PIXEL_TAG <= tag <= _FIRST_PIXEL_TAG + 8 or (brief and tag == _PER_FRAME_TAG)

    with reading(path), path.open("rb") as file:
        if DeflatedExplicitVRLittleEndian.encode() in file.read(1024):  # its size is unknown until it is unpacked
            raise InputError(f"{path} is deflated DICOM, which is not supported. Convert it with 'dcmconv +te'.")
        file.seek(0)
        dataset = read_partial(file, is_end, force=True)
        implicit, little = dataset.original_encoding
        syntax = dataset.file_meta.get("TransferSyntaxUID") or (
            ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        )
        start, element = file.tell(), file.read(12)
        order = "<" if little else ">"
        if element[:4] != struct.pack(f"{order}HH", *_PIXEL_DATA):
            return Header(path, dataset, UID(syntax), None)
        size = 12 if element[4:6] in (b"OB", b"OW", b"UN") else 8
        return Header(path, dataset, UID(syntax), start + size, *struct.unpack(f"{order}I", element[size - 4 : size]))


def laterality_of(header: Header) -> str | None:
    """``L`` or ``R``, if stated."""
    names = ("FrameLaterality", "ImageLaterality", "Laterality")
    sides = (header.holder("FrameAnatomySequence", name).get(name) for name in names)
    return next((str(side) for side in sides if side), None)


def view_of(header: Header) -> str | None:
    """``CC``, ``MLO`` or another of ``VIEWS`` by the view's code, else ViewPosition, if stated."""
    coded = [_CODED_VIEWS.get(str(item.get("CodeValue"))) for item in header.dataset.get("ViewCodeSequence") or ()]
    return next(filter(None, [*coded, header.text("ViewPosition")]), None)


def study_side_and_view(header: Header) -> dict[str, Any]:
    """The ``study``, ``side`` and ``view`` of a ``Case``. BCS-DBT gives no side: all its headers say left."""
    side = None if _BCS_DBT_PATIENT.fullmatch(header.text("PatientID")) else laterality_of(header)
    return {"study": header.text("StudyInstanceUID") or None, **side_and_view(view_of(header), side)}
