"""``read_volume`` as a reader for MONAI's ``LoadImage`` and ``LoadImaged``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import ImageReader
from monai.utils import MetaKeys, SpaceKeys, ensure_tuple

from monai_dbt.core.files import PathLike
from monai_dbt.io.dicom.header import is_dicom
from monai_dbt.io.volumes import image_suffix, open_volume


class DBTReader(ImageReader):
    """Gives (Z, Y, X) for every format, an affine that holds the spacing, and no patient identifiers.

    Args:
        windowed: float32 in 0..1 with dense tissue bright, or else the stored values.
        pixel_mm: used instead of the file's pixel spacing.
        slice_mm: used instead of the file's step between slices.

    Examples:
        >>> from monai.transforms import LoadImaged
        >>> load = LoadImaged("image", reader=DBTReader(), ensure_channel_first=True)
        >>> image = load({"image": "cohort/images/sim0-00002.dcm"})["image"]
        >>> image.ndim, image.pixdim.tolist()
        (4, [1.0, 0.8, 0.8])
    """

    def __init__(self, windowed: bool = True, pixel_mm: float | None = None, slice_mm: float | None = None) -> None:
        self.windowed, self.pixel_mm, self.slice_mm = windowed, pixel_mm, slice_mm

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Whether every path is a folder or a file of a supported format."""
        return all(path.is_dir() or image_suffix(path) or is_dicom(path) for path in map(Path, ensure_tuple(filename)))

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> tuple[PathLike, ...]:
        """Only pass the paths on: after an error here, ``LoadImage`` would try its other readers in silence."""
        return ensure_tuple(data)

    def get_data(self, img: tuple[PathLike, ...]) -> tuple[np.ndarray, dict]:
        """Read one file or folder, or several files as the slices of one volume."""
        source = open_volume(img, self.pixel_mm, self.slice_mm)
        volume, in_order = source.read(), source.order == sorted(source.order)
        affine = np.diag([*volume.spacing, 1.0])
        meta = {
            MetaKeys.AFFINE: affine,
            MetaKeys.ORIGINAL_AFFINE: affine.copy(),
            MetaKeys.SPATIAL_SHAPE: np.array(volume.array.shape),
            MetaKeys.SPACE: SpaceKeys.RAS,
            MetaKeys.ORIGINAL_CHANNEL_DIM: float("nan"),
            "spacing": np.array(volume.spacing),
            "pixel_source": volume.pixel_source,
            "slice_source": volume.slice_source,
            "slice_order": "" if in_order else " ".join(map(str, source.order)),  # As text, it collates at any length.
        }
        return volume.windowed() if self.windowed else volume.array, meta
