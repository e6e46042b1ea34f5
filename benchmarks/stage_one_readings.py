"""What stage 1 finds under each reading of the featureless paper, in the test cases with lesions.

python benchmarks/stage_one_readings.py DATASET
"""

import sys

import numpy as np

from monai_dbt import io
from monai_dbt.detectors.featureless import make_settings
from monai_dbt.detectors.featureless.collecting import lesions_hit, map_scans

READINGS = {
    "literal": make_settings("literal"),
    "90% of the views must agree": make_settings("literal", agreement=0.9),
    "and the greatest area is in focus": make_settings("paper", equalise=False),
    "and the thickness is equalised (paper)": make_settings("paper"),
    "and only merging regions halt": make_settings("paper", halting="regional"),
}


def count(scan, lesions):
    """For each reading: the lesions hit under the centre rule and under the paper's IoU rule, and the false marks."""
    rows = []
    for settings in READINGS.values():
        marks = scan.candidates(settings.stage_one)
        centre, iou = (lesions_hit(scan, marks, lesions, rule) for rule in ("centre", "iou"))
        rows.append((len(set(centre) - {-1}), len(set(iou) - {-1}), (centre < 0).sum()))
    return rows


def main():
    test = io.read_dataset(sys.argv[1]).split("test")
    test = test.select(test.lesions["case"])
    totals = np.sum(map_scans(count, test, READINGS["literal"], "Searching"), axis=0)
    print(f"{len(test)} cases, {len(test.lesions)} lesions")
    for name, (centre, iou, false) in zip(READINGS, totals, strict=True):
        print(f"{name:40} found {centre:3} (IoU rule {iou:3}), {false / len(test):4.1f} false candidates per volume")


if __name__ == "__main__":
    main()
