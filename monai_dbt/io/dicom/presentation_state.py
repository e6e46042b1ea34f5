"""Marks as a DICOM grayscale softcopy presentation state."""

from typing import Any

import numpy as np
import pandas as pd
from highdicom import VOILUT, ModalityLUTTransformation, PresentationLUTTransformation, pr
from highdicom.color import CIELabColor

from monai_dbt.core.files import PathLike
from monai_dbt.core.window import Window
from monai_dbt.io.dicom.references import NOTICE, References, new_series, save
from monai_dbt.io.dicom.source import DicomSource

_YELLOW = CIELabColor(90.0, -5.0, 85.0)


def write_presentation_state(source: DicomSource, marks: pd.DataFrame, path: PathLike) -> None:
    """Write each mark's box and score on its slice of best focus, and the number of marks on every slice."""
    references = References(source)
    layer = pr.GraphicLayer("MARKS", order=1, display_color=_YELLOW)
    caption = pr.TextObject(f"monai_dbt marks: {len(marks) or 'none'}. {NOTICE}.", "DISPLAY", (0.02, 0.02, 0.98, 0.06))
    annotations = [
        _annotation(references, layer, mark, number) for number, mark in enumerate(marks.to_dict("records"), 1)
    ]
    annotations.append(pr.GraphicAnnotation(references.images, layer, text_objects=[caption]))
    state = pr.GrayscaleSoftcopyPresentationState(
        references.images,
        content_label="MARKS",
        graphic_annotations=annotations,
        graphic_layers=[layer],
        **_grey_scale(source.read(source.shape[0] // 2).slice_windows[0]),
        **new_series(9002, "boxes"),
    )
    state.Laterality = ""  # required to be present; the image's own is not always true
    save(state, path)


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


def _annotation(
    references: References, layer: pr.GraphicLayer, mark: dict[Any, Any], number: int
) -> pr.GraphicAnnotation:
    image, frame = references.frame(mark["slice"])
    outline = references.outline(mark)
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
