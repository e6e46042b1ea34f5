"""Writes marks as DICOM: a structured report (template TID 1500) and a grayscale presentation state."""

import copy
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pydicom
from highdicom import VOILUT, ModalityLUTTransformation, PresentationLUTTransformation, pr, sr
from highdicom.color import CIELabColor
from pydicom.sr.coding import Code
from pydicom.uid import UID, generate_uid

from monai_dbt import __version__
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, fingerprint
from monai_dbt.core.results import training_limits
from monai_dbt.core.volume import Window
from monai_dbt.io.dicom.header import Header
from monai_dbt.io.dicom.kinds import sop_class_of
from monai_dbt.io.dicom.source import DicomSource
from monai_dbt.io.dicom.write_images import save_dicom

NOTICE = "Research use only"
_DATE = r"[12][0-9]{3}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])"
_MAY_BE_EMPTY = {
    **dict.fromkeys(("PatientID", "StudyID", "AccessionNumber"), ".+"),
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), _DATE),
    "StudyTime": r"[0-9]{2,6}(\.[0-9]+)?",
    "PatientSex": "[MFO]",
}
_NAMES = ("PatientName", "ReferringPhysicianName")
_SHORT_CAUTIONS = {
    "simulated images": "simulated training",
    "single slices": "single-slice training",
    "film mammograms and simulated volumes": "film training",
    "single slices and simulated volumes": "single-slice training",
}
_PLACE = ("x", "y", "width", "height", "slice")
_MASS = Code("4147007", "SCT", "Mass")
_SCORE = Code("SCORE", "99MONAIDBT", "Detection score")
_SCORE_UNIT = Code("{score}", "UCUM", "score")
_COMMENT = Code("121106", "DCM", "Comment")
_TITLE = Code("126000", "DCM", "Imaging Measurement Report")
# OHIF fails on a report with the usual title and no measurement. Under any other title it shows the text.
_TITLE_WITHOUT_MARKS = Code("NOMARKS", "99MONAIDBT", "Imaging Measurement Report without marks")
_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
_YELLOW = CIELabColor(90.0, -5.0, 85.0)


@dataclass(frozen=True, eq=False)
class Findings:
    """The marks to show in one volume, best first, what a reader must be told beside them, and their model's facts."""

    marks: pd.DataFrame
    remarks: Sequence[str]
    about: Mapping[str, Any]


class _Writer:
    """What both objects share: copies of the volume's headers to refer to, and UIDs that follow from the content."""

    def __init__(self, source: DicomSource, findings: Findings) -> None:
        self.source, self.findings = source, findings
        self._copies = {header: _completed(header) for header, frame in source.frames if frame == 0}
        self.images = list(self._copies.values())
        self.marks = list(enumerate(findings.marks.to_dict("records"), start=1))
        self._content = fingerprint(
            [
                [(image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID) for image in self.images],
                [[round(float(mark[name]), 2) for name in _PLACE] for _, mark in self.marks],
                [round(float(mark["score"]), 4) for _, mark in self.marks],
                [findings.about.get("model"), findings.about.get("checksums"), findings.remarks],
            ]
        )

    def uid(self, role: str) -> UID:
        """The same marks of the same model on the same image always get the same UID, so an archive keeps one copy."""
        return generate_uid(entropy_srcs=[self._content, role])

    def frame(self, index: float) -> tuple[pydicom.Dataset, int | None]:
        """The image that holds a slice, and its frame number from 1; None in an image of one frame."""
        header, frame = self.source.frames[int(index)]
        return self._copies[header], frame + 1 if header.frames > 1 else None

    def outline(self, mark: dict[Any, Any]) -> np.ndarray:
        """A mark's closed outline as five (column, row) points; (0, 0) is the outer corner of the first pixel."""
        left, top, right, bottom = mark["x"], mark["y"], mark["x"] + mark["width"], mark["y"] + mark["height"]
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], float)
        return corners.clip(0, self.source.shape[:0:-1])

    def own_series(self, number: int, what: str) -> dict[str, Any]:
        """The arguments that give an object a series of its own, as viewers want. They list its description."""
        count = f"{len(self.marks) or 'no'} mark{'s' * (len(self.marks) != 1)}"
        limits = [_SHORT_CAUTIONS[limit] for limit in training_limits(self.findings.about)]
        return {
            "series_instance_uid": self.uid(f"series of {what}"),
            "series_number": number,
            "sop_instance_uid": self.uid(what),
            "instance_number": 1,
            "series_description": f"monai_dbt: {count} ({', '.join([NOTICE.lower(), *limits[:1]])})"[:64],
            "manufacturer": "monai_dbt",
            "manufacturer_model_name": "monai_dbt",
            "software_versions": __version__,
            "device_serial_number": "0",
            "specific_character_set": None,  # highdicom refuses several that scanners write; see ``save``
        }

    def save(self, dataset: pydicom.Dataset, path: PathLike) -> None:
        """Write an object atomically, in the image's character set. A file that already holds it is left as it is."""
        with suppress(InputError), reading(path):
            if pydicom.dcmread(path).SOPInstanceUID == dataset.SOPInstanceUID:
                return
        if (character_set := self.images[0].get("SpecificCharacterSet")) and character_set != "ISO_IR 6":
            dataset.SpecificCharacterSet = character_set
        for keyword in _NAMES:
            setattr(dataset, keyword, self.source.frames[0][0].dataset.get(keyword, ""))
        save_dicom(dataset, path)


def _completed(header: Header) -> pydicom.Dataset:
    """A copy with empty values where anonymisers dropped or spoilt what highdicom needs."""
    dataset = copy.deepcopy(header.dataset)
    dataset.SOPClassUID = sop_class_of(header)
    for keyword in ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        if not dataset.get(keyword):
            raise InputError(f"The image has no {keyword}, so no DICOM object can refer to it.")
    for keyword in _NAMES:  # highdicom would quote an unusual one in a warning, so ``save`` puts them in
        setattr(dataset, keyword, "")
    for keyword, form in _MAY_BE_EMPTY.items():
        if not re.fullmatch(form, str(dataset.get(keyword) or "")):
            setattr(dataset, keyword, "")
    return dataset


def write_structured_report(source: DicomSource, findings: Findings, path: PathLike) -> None:
    """Write a measurement group for each mark, on its slice of best focus, and a summary that also covers no marks.

    The root is put together here because highdicom's own refuses an empty list, and images without ImagerPixelSpacing.
    """
    writer = _Writer(source, findings)
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=["monai_dbt", __version__]), "monai_dbt")
    images = [
        sr.ImageContentItem(
            Code("260753009", "SCT", "Source"), image.SOPClassUID, image.SOPInstanceUID, relationship_type="CONTAINS"
        )
        for image in writer.images
    ]
    groups = [_group(writer, mark, number)[0] for number, mark in writer.marks]
    summary = sr.CodeContentItem(_SUMMARY, _WITH_FINDINGS if groups else _WITHOUT_FINDINGS, "CONTAINS")
    remarks = [sr.TextContentItem(_COMMENT, text, "CONTAINS") for text in (f"{NOTICE}.", *findings.remarks)]
    root = sr.ContainerContentItem(_TITLE if groups else _TITLE_WITHOUT_MARKS, False, template_id="1500")
    content = [
        *sr.LanguageOfContentItemAndDescendants(sr.CodedConcept("en-US", "RFC5646", "English (United States)")),
        *sr.ObservationContext(
            observer_device_context=sr.ObserverContext(sr.CodedConcept("121007", "DCM", "Device"), device)
        ),
        sr.CodeContentItem(
            Code("121058", "DCM", "Procedure reported"), Code("71651007", "SCT", "Mammography"), "HAS CONCEPT MOD"
        ),
        _container(
            Code("111028", "DCM", "Image Library"), [_container(Code("126200", "DCM", "Image Library Group"), images)]
        ),
        *([_container(Code("126010", "DCM", "Imaging Measurements"), groups)] if groups else []),
        _container(Code("C0034375", "UMLS", "Qualitative Evaluations"), [summary, *remarks]),
    ]
    root.ContentSequence = sr.ContentSequence(content)
    writer.save(sr.ComprehensiveSR(writer.images, root, is_complete=True, **writer.own_series(9001, "marks")), path)


def _group(writer: _Writer, mark: dict[Any, Any], number: int) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    image, frame = writer.frame(mark["slice"])
    shown_on = sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, [frame] if frame else None)
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(writer.uid(f"mark {number}"), f"Mark {number}"),
        referenced_region=sr.ImageRegion("POLYLINE", writer.outline(mark), shown_on),
        finding_type=_MASS,
        algorithm_id=sr.AlgorithmIdentification("monai_dbt", __version__),
        measurements=[sr.Measurement(_SCORE, float(mark["score"]), _SCORE_UNIT)],
    )


def _container(name: Code, items: list[Any]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = sr.ContentSequence(items)
    return container


def write_presentation_state(source: DicomSource, findings: Findings, path: PathLike) -> None:
    """Write each mark's box and score on its slice of best focus, and the number of marks on every slice."""
    writer = _Writer(source, findings)
    layer = pr.GraphicLayer("MARKS", order=1, display_color=_YELLOW)
    lines = [f"monai_dbt marks: {len(writer.marks) or 'none'}. {NOTICE}.", *findings.remarks]
    captions = [
        pr.TextObject(line, "DISPLAY", (0.02, 0.02 + 0.04 * row, 0.98, 0.06 + 0.04 * row))
        for row, line in enumerate(lines)
    ]
    annotations = [_annotation(writer, layer, mark, number) for number, mark in writer.marks]
    annotations.append(pr.GraphicAnnotation(writer.images, layer, text_objects=captions))
    state = pr.GrayscaleSoftcopyPresentationState(
        writer.images,
        content_label="MARKS",
        graphic_annotations=annotations,
        graphic_layers=[layer],
        **_grey_scale(source.read(source.shape[0] // 2).slice_windows[0]),
        **writer.own_series(9002, "boxes"),
    )
    state.Laterality = ""  # required to be present; the image's own is not always true
    writer.save(state, path)


def _grey_scale(window: Window) -> dict[str, Any]:
    """A presentation state imposes its own grey scale, so it repeats the one that the image is read with."""
    assert window.limits is not None
    low, high = window.limits
    if window.table is not None and low >= 0:
        entries = np.rint(window.table * 65535).astype(np.uint16)
        voi = pr.SoftcopyVOILUTTransformation(voi_luts=[VOILUT(int(low), entries)])
    elif window.sigmoid:
        voi = pr.SoftcopyVOILUTTransformation((low + high) / 2, high - low, voi_lut_function="SIGMOID")
    else:
        voi = pr.SoftcopyVOILUTTransformation((low + high + 1) / 2, max(high - low + 1, 1))
    return {
        "modality_lut_transformation": ModalityLUTTransformation(window.intercept, window.slope, "US"),
        "voi_lut_transformations": [voi],
        "presentation_lut_transformation": PresentationLUTTransformation("INVERSE" if window.invert else "IDENTITY"),
    }


def _annotation(writer: _Writer, layer: pr.GraphicLayer, mark: dict[Any, Any], number: int) -> pr.GraphicAnnotation:
    image, frame = writer.frame(mark["slice"])
    outline = writer.outline(mark)
    return pr.GraphicAnnotation(
        [image],
        layer,
        referenced_frame_number=frame,
        graphic_objects=[pr.GraphicObject("POLYLINE", outline, "PIXEL", is_filled=False)],
        text_objects=[
            pr.TextObject(
                f"{number}: {mark['score']:.2f}", "PIXEL", anchor_point=tuple(outline[3]), anchor_point_visible=False
            )
        ],
    )
