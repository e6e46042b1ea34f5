"""Marks as a DICOM structured report, template TID 1500."""

from typing import Any

import pandas as pd
from highdicom import sr
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_dbt import __version__
from monai_dbt.core.files import PathLike
from monai_dbt.io.dicom.references import References, new_series, save
from monai_dbt.io.dicom.source import DicomSource

_MASS = Code("4147007", "SCT", "Mass")
_SCORE = Code("SCORE", "99MONAIDBT", "Detection score")
_NO_UNITS = Code("1", "UCUM", "no units")
_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")


def write_structured_report(source: DicomSource, marks: pd.DataFrame, path: PathLike) -> None:
    """Write a measurement group for each mark, on its slice of best focus, and a summary that also covers no marks.

    The root is put together here because highdicom's own refuses an empty list, and images without ImagerPixelSpacing.
    """
    references = References(source)
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=["monai_dbt", __version__]), "monai_dbt")
    images = [
        sr.ImageContentItem(
            Code("260753009", "SCT", "Source"), image.SOPClassUID, image.SOPInstanceUID, relationship_type="CONTAINS"
        )
        for image in references.images
    ]
    groups = [_group(references, mark, number)[0] for number, mark in enumerate(marks.to_dict("records"), start=1)]
    summary = sr.CodeContentItem(_SUMMARY, _WITH_FINDINGS if groups else _WITHOUT_FINDINGS, "CONTAINS")
    root = sr.ContainerContentItem(Code("126000", "DCM", "Imaging Measurement Report"), False, template_id="1500")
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
        _container(Code("C0034375", "UMLS", "Qualitative Evaluations"), [summary]),
    ]
    root.ContentSequence = sr.ContentSequence(content)
    save(sr.ComprehensiveSR(references.images, root, is_complete=True, **new_series(9001, "marks")), path)


def _group(
    references: References, mark: dict[Any, Any], number: int
) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    image, frame = references.frame(mark["slice"])
    shown_on = sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, [frame] if frame else None)
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(generate_uid(), f"Mark {number}"),
        referenced_region=sr.ImageRegion("POLYLINE", references.outline(mark), shown_on),
        finding_type=_MASS,
        algorithm_id=sr.AlgorithmIdentification("monai_dbt", __version__),
        measurements=[sr.Measurement(_SCORE, float(mark["score"]), _NO_UNITS)],
    )


def _container(name: Code, items: list[Any]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = sr.ContentSequence(items)
    return container
