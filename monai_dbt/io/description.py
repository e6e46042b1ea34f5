"""What a file is, in plain facts that identify nobody."""

from pathlib import Path
from typing import Any

from monai_dbt.core.errors import reading
from monai_dbt.core.files import PathLike
from monai_dbt.core.volume import Window
from monai_dbt.io.dicom.header import Header, is_dicom, laterality_of, numbers_of, read_header, view_of
from monai_dbt.io.dicom.kinds import READABLE, sop_class_of
from monai_dbt.io.dicom.source import DicomSource, Item
from monai_dbt.io.discovery import find_cases
from monai_dbt.io.source import VolumeSource
from monai_dbt.io.spacing import spacing_fault
from monai_dbt.io.volumes import open_case, open_volume


def describe_file(path: PathLike) -> dict[str, Any]:
    """Tell the kind, size, spacing and grey scale of a file or series, or count what another folder holds.

    The facts come from headers. No name, id, date, UID or path is among them. A damaged file raises ``InputError``.

    Examples:
        >>> from monai_dbt import io
        >>> facts = io.describe_file("cohort/images/sim0-00002.dcm")
        >>> facts["kind"], facts["spacing"]
        ('volume', [1.0, 0.8, 0.8])
    """
    path = Path(path)
    with reading(path):
        if is_dicom(path) and (item := Item.of(header := read_header(path))).kind not in READABLE:
            facts = {"kind": item.kind.name.lower(), "description": item.description, "readable": False}
            return facts | {"format": "DICOM"} | _dicom_facts(header)
        if not path.is_dir():
            return _source_facts(open_volume(path))
        cases, left = find_cases(path)
        if len(cases) == 1 and left.empty:
            return _source_facts(open_case(cases[0]))
    reasons = (
        left["reason"].mask(left["status"] == "failed", "damaged").str.replace("^a copy of .*", "a copy", regex=True)
    )
    return {
        "kind": "folder",
        "description": "a folder",
        "volumes": len(cases),
        "left_out": [f"{count:,} x {reason}" for reason, count in reasons.value_counts().items()],
    }


def _source_facts(source: VolumeSource) -> dict[str, Any]:
    dicom: dict[str, Any] = {}
    kind, description = ("volume", "a volume") if source.shape[0] > 1 else ("image", "a 2D image")
    if isinstance(source, DicomSource):
        kind, description = source.kind.name.lower(), source.kind.value
        dicom = _dicom_facts(source.frames[0][0])
    window = source.windows[source.shape[0] // 2]
    return {
        "kind": kind,
        "description": description,
        "readable": True,
        "format": source.format,
        **dicom,
        "files": len(source.files),
        "shape": list(source.shape),
        "dtype": source.dtype.name,
        "spacing": list(source.spacing),
        "pixel_source": source.pixel_source,
        "slice_source": source.slice_source,
        "window": _window_phrase(window),
        "inverted": window.invert,
        "padding": window.padding and list(window.padding),
        "notes": [*source.notes, *_spacing_notes(source)],
    }


def _spacing_notes(source: VolumeSource) -> list[str]:
    fault = spacing_fault(source.shape, source.spacing, source.pixel_source, source.slice_source)
    return [f"Detectors refuse this file as it is: {fault}"] if fault else list(filter(None, [source.spacing_doubt]))


def _dicom_facts(header: Header) -> dict[str, Any]:
    sop_class = sop_class_of(header)
    return {
        "sop_class": "private" if sop_class.is_private else sop_class.name,
        "transfer_syntax": header.syntax.name,
        "scanner": f"{header.text('Manufacturer')} {header.text('ManufacturerModelName')}".strip() or None,
        "laterality": laterality_of(header),
        "view": view_of(header),
        "bits_stored": next(iter(map(int, numbers_of(header.dataset, "BitsStored"))), None),
        "lossy": header.text("LossyImageCompression") == "01",
    }


def _window_phrase(window: Window) -> str:
    if window.limits is None:
        return "none stated; the volume's range is used"
    shape = "table" if window.table is not None else "sigmoid" if window.sigmoid else "linear"
    return f"{shape}, {window.limits[0]:g} to {window.limits[1]:g}"
