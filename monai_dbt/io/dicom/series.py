"""Groups DICOM files into the images that they make up."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom.uid import BreastTomosynthesisImageStorage

from monai_dbt.io.dicom.header import Header, read_header
from monai_dbt.io.dicom.kinds import Kind, classify, explain, may_hold_slabs, sop_class_of
from monai_dbt.io.problems import reading

_INSTANCE = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")  # some anonymisers give all files one UID


@dataclass(frozen=True, slots=True)
class Item:
    """The little that is kept of each file during a scan. ``alone`` is what it is if it has no series."""

    path: Path
    kind: Kind
    description: str
    instance: str
    series: tuple[str, ...]
    frames: int
    alone: Kind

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
        )

    @classmethod
    def read(cls, path: Path) -> "Item":
        """Classify a file from as little of its header as will do."""
        with reading(path):
            header = read_header(path, brief=True)
            return cls.of(read_header(path) if may_hold_slabs(header) else header)

    def as_image(self) -> "Item":
        """Treat an image of another modality as tomosynthesis."""
        kind = Kind.VOLUME if self.frames > 1 else Kind.SLICE
        return replace(self, kind=kind, alone=kind) if self.kind is Kind.OTHER_MODALITY else self


def group_series(items: Iterable[Item]) -> list[list[Item]]:
    """One group for each series of one-frame slices, slabs or projections, and one for each other file.

    A second copy of a slice is dropped. A one-frame Breast Tomosynthesis file without a series is synthesised 2D.
    """
    groups: dict[Hashable, dict[Hashable, Item]] = {}
    for item in items:
        in_series = item.frames == 1 and item.kind in (Kind.SLICE, Kind.SLABS, Kind.PROJECTIONS, Kind.OTHER_MODALITY)
        members = groups.setdefault((item.kind, item.series) if in_series else item.path, {})
        members.setdefault(item.instance or item.path, item)
    found = [list(members.values()) for members in groups.values()]
    for group in found:
        if len(group) == 1 and group[0].alone is not group[0].kind:
            group[0] = replace(group[0], kind=group[0].alone, description=group[0].alone.value)
    return found
