"""Small DICOM files for tests, written with pydicom alone."""

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

ENCODERS = {
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: lambda frame: imagecodecs.htj2k_encode(frame, reversible=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=16),
}


def item(**attributes):
    """A data set. A dict is a sequence of one item; a tuple is (VR, value); None leaves the attribute out."""
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        if isinstance(value, tuple):
            dataset.add_new(keyword, *value)
        elif value is not None:
            setattr(dataset, keyword, [item(**value)] if isinstance(value, dict) else value)
    return dataset


def noise(shape=(5, 40, 30), top=1024, seed=0):
    return np.random.default_rng(seed).integers(5, top, shape).astype(np.uint16)


def build(array, syntax=uid.ExplicitVRLittleEndian, streams=None, shared=None, per_frame=None, **attributes):
    """A Breast Tomosynthesis data set with 0.1 x 0.2 mm pixels, slices 0.5 mm apart and the window 0 to 1023."""
    count, rows, columns = array.shape
    groups = {
        "PixelMeasuresSequence": {"PixelSpacing": [0.1, 0.2], "SliceThickness": 1},
        "PlaneOrientationSequence": {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
        "FrameVOILUTSequence": {"WindowCenter": 512, "WindowWidth": 1024},
    }
    frames = per_frame or [{"PlanePositionSequence": {"ImagePositionPatient": [0, 0, z / 2]}} for z in range(count)]
    defaults = {
        "SOPClassUID": uid.BreastTomosynthesisImageStorage,
        **{f"{name}InstanceUID": uid.generate_uid() for name in ("SOP", "Series", "Study")},
        "PatientName": "Secret^Name",
        "PatientID": "SECRET-ID",
        "Modality": "MG",
        "ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "NumberOfFrames": count,
        "Rows": rows,
        "Columns": columns,
        "BitsAllocated": 8 * array.itemsize,
        "BitsStored": 8 if array.itemsize == 1 else 10,
        "PixelRepresentation": int(array.dtype.kind == "i"),
        "SharedFunctionalGroupsSequence": groups | (shared or {}),
        "PerFrameFunctionalGroupsSequence": [item(**frame) for frame in frames],
    }
    dataset = item(**defaults | attributes)
    dataset.HighBit = dataset.BitsStored - 1
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    if syntax in ENCODERS or streams:
        dataset.add_new("PixelData", "OB", encapsulate(streams or [ENCODERS[syntax](frame) for frame in array]))
    else:
        dataset.add_new("PixelData", "OW", (array if syntax.is_little_endian else array.byteswap()).tobytes())
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    return dataset


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write(path, array=None, *args, **attributes):
    return save(build(noise() if array is None else array, *args, **attributes), path)


def write_single(path, image, **attributes):
    """A one-frame file without functional groups: by default a 2D mammogram."""
    defaults = {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation,
        "ImageType": ["DERIVED", "PRIMARY", ""],
        **dict.fromkeys(("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")),
    }
    return write(path, image[None], **defaults | attributes)


def write_series(folder, array, prefix="", **attributes):
    """A file for each slice, stored as CT, with names and instance numbers that are out of order."""
    series, study, shuffled = uid.generate_uid(), uid.generate_uid(), np.random.default_rng(1).permutation(len(array))
    return [
        write_single(
            folder / f"{prefix}IM{shuffled[z]}",
            image,
            **{
                "SOPClassUID": uid.CTImageStorage,
                "SeriesInstanceUID": series,
                "StudyInstanceUID": study,
                "InstanceNumber": int(shuffled[z]),
                "ImageType": ["DERIVED", "PRIMARY", "AXIAL"],
                "ImagePositionPatient": [0, 0, z / 2],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [0.1, 0.2],
                "WindowCenter": 512,
                "WindowWidth": 1024,
            }
            | attributes,
        )
        for z, image in enumerate(array)
    ]


def bcs_quirks(count):
    """The arguments that give a file the header of BCS-DBT: no spacing, one position, always 'L'."""
    frame = {
        "PlanePositionSequence": {"ImagePositionPatient": [-1.129034, 0, 0.3492512]},
        "PlaneOrientationSequence": {"ImageOrientationPatient": [0, 1, 0, 0.2955202, 0, -0.9553365]},
    }
    shared = {
        "PixelMeasuresSequence": {"SliceThickness": 65},
        "PlaneOrientationSequence": None,
        "FrameAnatomySequence": {"FrameLaterality": "L"},
        "FrameVOILUTSequence": {"WindowCenter": 512, "WindowWidth": 512},
    }
    padding = {"PixelPaddingValue": ("US", 0), "PixelPaddingRangeLimit": ("US", 4)}
    return {"syntax": uid.JPEG2000Lossless, "shared": shared, "per_frame": [frame] * count, **padding}
