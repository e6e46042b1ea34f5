"""Results from another detector's COCO detections."""

from pathlib import Path

import pandas as pd

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Results
from monai_dbt.io.exchange.coco import ImageIds, read_coco_cases, read_coco_results
from monai_dbt.metrics.merging import merge_runs


def import_coco_results(detections: PathLike, annotations: PathLike, image_ids: ImageIds = None) -> Results:
    """Make results from another detector's COCO detections, so that they can be evaluated and compared.

    Boxes on single slices are joined in depth as CU-Net's are, so that false marks count per volume and not per slice.
    The arguments are those of ``io.read_coco_results``.

    Examples:
        >>> import pathlib
        >>> from monai_dbt.engines.workflows.coco_results import import_coco_results
        >>> _ = pathlib.Path("one.json").write_text('{"images": [{"id": 7, "file_name": "left.png"}]}')
        >>> _ = pathlib.Path("found.json").write_text('[{"image_id": 7, "bbox": [5, 6, 7, 8], "score": 0.9}]')
        >>> import_coco_results("found.json", "one.json").marks["case"].tolist()
        ['left']
    """
    cases, boxes = read_coco_cases(annotations), read_coco_results(detections, annotations, image_ids)
    slices = cases.set_index("case")["slices"]
    merged = [
        merge_runs(boxes_from_table(own), own["score"].to_numpy(), own["slice"].to_numpy(), slices[case]).assign(
            case=case
        )
        for case, own in boxes.groupby("case", sort=False)
    ]
    marks = pd.concat(merged, ignore_index=True)[boxes.columns] if merged else boxes
    return Results(marks, cases, {"model": Path(detections).stem})
