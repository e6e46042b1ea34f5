"""Builds a synthetic file with the size, codec and header quirks of a BCS-DBT volume, for timings.

python benchmarks/clinical_volume.py clinical.dcm
"""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import encapsulate
from pydicom.uid import BreastTomosynthesisImageStorage, JPEG2000Lossless, generate_uid
from scipy import fft

SHAPE = (70, 2457, 1890)


def breast_frames(count: int, rows: int, columns: int, seed: int = 0) -> np.ndarray:
    """10-bit frames of power-law texture and noise in a half ellipse: a third of the frame, in a box of 45% of it."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:rows, :columns]
    radius = np.hypot((y - 0.5 * rows) / (0.41 * rows), x / (0.55 * columns)).astype(np.float32)
    thickness = np.sqrt(np.clip((1 - radius) / 0.06, 0, 1))
    size = [fft.next_fast_len(side, real=True) for side in (rows, columns)]
    frequency = np.hypot(fft.fftfreq(size[0])[:, None], fft.rfftfreq(size[1])).astype(np.float32)

    def texture() -> np.ndarray:
        field = fft.irfft2(fft.rfft2(rng.standard_normal(size, np.float32)) / (frequency + 0.004) ** 1.5, size)
        return field[:rows, :columns] / field.std()

    first, second = texture(), texture()
    frames = np.empty((count, rows, columns), np.uint16)
    for frame, angle in zip(frames, np.linspace(0, np.pi / 2, count), strict=True):
        tissue = 300 + thickness * (150 + 55 * (np.cos(angle) * first + np.sin(angle) * second))
        frame[:] = np.where(radius < 1, tissue + 14 * rng.standard_normal((rows, columns), np.float32), 0).clip(0, 1023)
    return frames


def write_clinical_volume(path: Path, shape: tuple[int, int, int] = SHAPE, distinct: int = 7, seed: int = 0) -> Path:
    """Write lossless JPEG 2000 with 10 bits in 16 and no spacing. It repeats ``distinct`` frames."""
    count, rows, columns = shape
    streams = [
        imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True)
        for frame in breast_frames(distinct, rows, columns, seed)
    ]
    there_and_back = [*streams, *streams[-2:0:-1]]
    dataset = _item(
        SOPClassUID=BreastTomosynthesisImageStorage,
        **{f"{name}InstanceUID": generate_uid() for name in ("SOP", "Series", "Study")},
        PatientID="SYNTHETIC",
        Modality="MG",
        ImageType=["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"],
        ViewPosition="CC",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        NumberOfFrames=count,
        Rows=rows,
        Columns=columns,
        BitsAllocated=16,
        BitsStored=10,
        HighBit=9,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=[
            _item(
                FrameAnatomySequence=[_item(FrameLaterality="L")],
                PixelMeasuresSequence=[_item(SliceThickness=65)],
                FrameVOILUTSequence=[_item(WindowCenter=512, WindowWidth=512)],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            _item(
                FrameContentSequence=[_item(FrameAcquisitionNumber=1)],
                PlanePositionSequence=[_item(ImagePositionPatient=[-1.129, 0, 0.349])],
                PlaneOrientationSequence=[_item(ImageOrientationPatient=[0, 1, 0, 0.2955, 0, -0.9553])],
            )
            for _ in range(count)
        ],
    )
    dataset.add_new("PixelPaddingValue", "US", 0)
    dataset.add_new("PixelPaddingRangeLimit", "US", 4)
    dataset.add_new("PixelData", "OB", encapsulate([there_and_back[i % len(there_and_back)] for i in range(count)]))
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.save_as(path, enforce_file_format=True)
    return path


def _item(**attributes: object) -> pydicom.Dataset:
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    print(write_clinical_volume(parser.parse_args().out))
