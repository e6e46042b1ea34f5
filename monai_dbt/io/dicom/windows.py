"""A DICOM frame's rescale, window or table, polarity and padding, as one ``Window``."""

from dataclasses import replace

import numpy as np
import pydicom

from monai_dbt.core.volume import Window
from monai_dbt.io.dicom.header import Header, numbers_of

_VOI = "FrameVOILUTSequence"
_RESCALE = "PixelValueTransformationSequence"


def frame_window(header: Header, frame: int) -> Window:
    """The first VOI table, else the first VOI window, else a window without limits."""
    dataset = header.dataset
    window = _voi(header, frame)
    if tables := dataset.get("ModalityLUTSequence"):
        limits, values, _ = _table(header, tables[0])
        window = Window(limits, table=window(values))
    else:
        slope, *_ = header.numbers(_RESCALE, "RescaleSlope", frame) or [1.0]
        intercept, *_ = header.numbers(_RESCALE, "RescaleIntercept", frame) or [0.0]
        window = replace(window, slope=slope or 1.0, intercept=intercept)
    padding = [
        _as_stored(header, value)
        for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        for value in numbers_of(dataset, keyword)
    ]
    return replace(
        window,
        invert=header.text("PhotometricInterpretation") == "MONOCHROME1"
        or header.text("PresentationLUTShape") == "INVERSE",
        padding=(min(padding), max(padding)) if padding else None,
    )


def _voi(header: Header, frame: int) -> Window:
    with_table, with_window = (header.holder(_VOI, name, frame) for name in ("VOILUTSequence", "WindowCenter"))
    tables = with_table.get("VOILUTSequence")
    if tables and (with_table is not header.dataset or with_window is header.dataset):
        limits, values, bits = _table(header, tables[0])
        return Window(limits, table=(values / max(2**bits - 1, int(values.max()))).astype(np.float32))
    centres, widths = numbers_of(with_window, "WindowCenter"), header.numbers(_VOI, "WindowWidth", frame)
    if not centres or not widths or widths[0] <= 0:
        return Window()
    low, high = centres[0] - widths[0] / 2, centres[0] + widths[0] / 2
    function = str(header.holder(_VOI, "VOILUTFunction", frame).get("VOILUTFunction") or "LINEAR").upper()
    if function in ("SIGMOID", "LINEAR_EXACT"):
        return Window((low, high), sigmoid=function == "SIGMOID")
    return Window((low, high - 1))


def _table(header: Header, item: pydicom.Dataset) -> tuple[tuple[float, float], np.ndarray, int]:
    """A lookup table's first and last input, its entries and their number of bits."""
    count, first, bits = (int(value) for value in item.LUTDescriptor)
    count = count % 2**16 or 2**16
    data = item.LUTData
    if isinstance(data, bytes):
        word = "<u2" if header.syntax.is_little_endian else ">u2"
        values = np.frombuffer(data, word if len(data) >= 2 * count else "u1")
    else:
        values = np.atleast_1d(np.asarray(data)).astype(np.uint16)
    values, start = values[:count], _as_stored(header, first)
    return (start, start + len(values) - 1), values, min(bits, 16)


def _as_stored(header: Header, value: float) -> float:
    """Undo the reading of a signed 16-bit attribute as unsigned."""
    return value - 2**16 if value >= 2**15 and header.dataset.get("PixelRepresentation") == 1 else value
