"""Tells what a DICOM file holds."""

import re
from enum import Enum

from pydicom import uid

from monai_dbt.core.errors import InputError
from monai_dbt.io.dicom.header import Header, values_of


class Kind(Enum):
    """What a DICOM file holds; each value is a phrase for messages."""

    VOLUME = "a tomosynthesis volume"
    SLICE = "one slice of a tomosynthesis series"
    SLABS = "thick slabs made from a tomosynthesis volume"
    SYNTHESISED = "a synthesised 2D image"
    MAMMOGRAM = "a 2D mammogram"
    RAW_MAMMOGRAM = "an unprocessed 2D mammogram"
    PROJECTIONS = "tomosynthesis projections, not reconstructed slices"
    HOLOGIC_PRIVATE = "tomosynthesis data in Hologic's private format"
    SECONDARY_CAPTURE = "a secondary capture, such as a scanned film or a screen shot"
    UNSPECIFIED = "an image whose header does not say that it shows a breast"
    COLOUR = "a colour picture, such as a screen shot"
    DOSE_REPORT = "a radiation dose report"
    NOT_AN_IMAGE = "not an image"
    OTHER_MODALITY = "not a breast X-ray image"


VAGUE = frozenset({Kind.SECONDARY_CAPTURE, Kind.UNSPECIFIED})  #: a 2D image or a slice; only its series can tell
READABLE = VAGUE | {Kind.VOLUME, Kind.SLICE, Kind.SLABS, Kind.SYNTHESISED, Kind.MAMMOGRAM, Kind.RAW_MAMMOGRAM}

_PROJECTION_CLASSES = (
    uid.BreastProjectionXRayImageStorageForPresentation,
    uid.BreastProjectionXRayImageStorageForProcessing,
)
_MAMMOGRAM_CLASSES = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.DigitalMammographyXRayImageStorageForProcessing,
)
_PROJECTION_TYPES = {"TOMO_PROJ", "PROJECTION"}
_SYNTHESISED_TYPES = {"GENERATED_2D", "TOMO_2D"}
_TOMOSYNTHESIS_TYPES = {"TOMOSYNTHESIS", "TOMO"}
_SYNTHESISED_NAMES = re.compile(r"\b([cs]-?view|v-?preview|intelligent 2d|insight 2d)\b", re.IGNORECASE)
_VAGUE_MODALITIES = {"", "OT", "SC", "DX", "CR", "RG"}
_SLAB_FROM_MM = 3.0


def classify(header: Header) -> Kind:
    """Decide from the SOP class, the modality and whole values of ImageType."""
    dataset, sop_class = header.dataset, sop_class_of(header)
    types = _image_types(header)
    multi_frame = sop_class == uid.BreastTomosynthesisImageStorage
    if sop_class == uid.XRayRadiationDoseSRStorage:
        return Kind.DOSE_REPORT
    if "Rows" not in dataset:
        if "Image Storage" in sop_class.name or not sop_class or not len(dataset):
            raise InputError(f"{header.path} is truncated or damaged in its header. Copy or download it again.")
        return Kind.NOT_AN_IMAGE
    if sop_class in _PROJECTION_CLASSES or types & _PROJECTION_TYPES:
        return Kind.PROJECTIONS
    tomosynthesis = multi_frame or bool(types & _TOMOSYNTHESIS_TYPES)
    breast = header.text("Modality") == "MG" or sop_class in _MAMMOGRAM_CLASSES
    capture = sop_class == uid.SecondaryCaptureImageStorage and header.frames == 1
    if capture and any("HOLOGIC" in creator.upper() for creator in dataset.private_creators(0x7E01)):
        return Kind.HOLOGIC_PRIVATE
    breast = breast or multi_frame or (tomosynthesis and header.text("BodyPartExamined").upper() == "BREAST")
    if not (breast or _may_show_a_breast(header)):
        return Kind.OTHER_MODALITY
    if dataset.get("SamplesPerPixel", 1) != 1 and "Secondary Capture" in sop_class.name:
        return Kind.COLOUR
    if not breast:
        return Kind.UNSPECIFIED
    if types & _SYNTHESISED_TYPES or (
        header.frames == 1 and _SYNTHESISED_NAMES.search(header.text("SeriesDescription"))
    ):
        return Kind.SYNTHESISED
    if capture:  # Without its private elements, Hologic's container shows only one picture of the volume.
        return Kind.HOLOGIC_PRIVATE if "HOLOGIC" in header.text("Manufacturer").upper() else Kind.SECONDARY_CAPTURE
    if header.frames == 1 and not tomosynthesis and sop_class != uid.CTImageStorage:
        return Kind.RAW_MAMMOGRAM if header.text("PresentationIntentType") == "FOR PROCESSING" else Kind.MAMMOGRAM
    if _holds_slabs(header):
        return Kind.SLABS
    return Kind.VOLUME if header.frames > 1 else Kind.SLICE


def sop_class_of(header: Header) -> uid.UID:
    """The SOP class, from the file's meta information where the data set has none."""
    return uid.UID(header.text("SOPClassUID") or str(header.dataset.file_meta.get("MediaStorageSOPClassUID", "")))


def explain(header: Header, kind: Kind) -> str:
    """The kind as a phrase, with the detail or the remedy that a user needs."""
    if kind in (Kind.OTHER_MODALITY, Kind.NOT_AN_IMAGE):
        modality = header.text("Modality")
        return f"{kind.value} ({sop_class_of(header).name}, modality {modality[:16] or 'not given'})"
    if kind is Kind.HOLOGIC_PRIVATE:
        return f"{kind.value}; export the study as Breast Tomosynthesis Image Storage (BTO)"
    return kind.value


def may_hold_slabs(header: Header) -> bool:
    """Whether ImageType says that frames were combined, as it sometimes does of thin slices too."""
    return bool(_image_types(header) & {"MAXIMUM", "MEAN", "MAX_IP"})


def _may_show_a_breast(header: Header) -> bool:
    """Public collections strip the modality, or state a general one, and some archives store tomosynthesis as CT."""
    modality, part = header.text("Modality"), header.text("BodyPartExamined").upper()
    if modality == "CT" or (not modality and sop_class_of(header) == uid.CTImageStorage):
        return "BREAST" in part
    return modality in _VAGUE_MODALITIES and (not part or "BREAST" in part)


def _holds_slabs(header: Header) -> bool:
    if not may_hold_slabs(header):
        return False
    thickness = header.numbers("PixelMeasuresSequence", "SliceThickness")
    return thickness[0] >= _SLAB_FROM_MM if thickness else "MAX_IP" not in _image_types(header)


def _image_types(header: Header) -> set[str]:
    return {str(value).strip().upper() for value in values_of(header.dataset, "ImageType")}
