"""Results from another detector's COCO detections."""

from pathlib import Path

import pandas as pd

from monai_dbt.core.boxes import boxes_from_table
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Results
from monai_dbt.io.exchange.coco import ImageIds, read_coco_cases, read_coco_results
from monai_dbt.metrics.merging import merge_runs


def import_coco_results(detections: PathLike, annotations: PathLike, image_ids: ImageIds = None) -> Results:
    """Join per-slice detections in depth as CU-Net's are, so that false marks count per volume, not per slice."""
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
