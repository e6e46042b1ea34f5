"""Small datasets and results for the tests of scoring and reports."""

from pathlib import Path

import numpy as np
import pandas as pd

from monai_dbt import io
from monai_dbt.core import Dataset, Results
from monai_dbt.core.results import Explanation

BOX = ["case", "x", "y", "width", "height", "slice"]
SHAPE = (20, 150, 110)


def dataset_of(cases, lesions, **columns):
    """``cases`` are ids and ``lesions`` rows of ``BOX``. Columns are of the cases, unless ``lesion_NAME``."""
    cases = pd.DataFrame({"case": list(cases), "image": "/absent.nii", "patient": list(cases), "labelled": True})
    lesions = pd.DataFrame(lesions, columns=BOX).assign(depth=np.nan, ignore=False)
    for name, values in columns.items():
        (lesions if name.startswith("lesion_") else cases)[name.removeprefix("lesion_")] = values
    return Dataset(cases, lesions, "study")


def results_of(cases, marks, status="ok", slices=SHAPE[0], **about):
    """``marks`` are rows of ``BOX`` and a score."""
    marks = pd.DataFrame(marks, columns=[*BOX, "score"])
    marks = marks.assign(z=marks["slice"] - 1, depth=3)
    return Results(marks, pd.DataFrame({"case": list(cases), "status": status, "reason": "", "slices": slices}), about)


def worked_example(**columns):
    """Four volumes and four lesions. By falling score: hit, false, hit, repeat, false, false, hit, false.

    So 1/4 is found at 0 false positives per volume, 2/4 from 0.25 and 3/4 from 0.75; the marks end at 1.
    """
    lesions = [
        ("a", 20, 90, 16, 12, 6),
        ("a", 70, 20, 10, 10, 12),
        ("b", 40, 40, 30, 24, 10),
        ("c", 60, 100, 12, 12, 3),
    ]
    marks = [
        ("a", 20, 90, 16, 12, 6, 0.9),
        ("d", 30, 30, 10, 10, 5, 0.8),
        ("b", 40, 40, 15, 24, 12, 0.7),
        ("a", 22, 92, 10, 10, 7, 0.6),
        ("a", 80, 120, 10, 10, 6, 0.5),
        ("c", 60, 100, 12, 12, 15, 0.4),
        ("a", 70, 20, 10, 10, 11, 0.3),
        ("b", 5, 5, 10, 10, 19, 0.2),
    ]
    return dataset_of("abcd", lesions, **columns), results_of("abcd", marks, model="Example", version="9.9")


def with_images(dataset, folder):
    """The dataset, saved in ``folder`` with 0.5 mm volumes that are bright in each lesion's box on its own slice."""
    import nibabel

    Path(folder).mkdir(parents=True, exist_ok=True)
    images = [str(Path(folder, f"{number}.nii")) for number in range(len(dataset))]
    for case, image in zip(dataset.cases["case"], images, strict=True):
        array = np.random.default_rng(0).integers(20, 60, SHAPE, np.uint8)
        for _, x, y, width, height, z in dataset.lesions.loc[dataset.lesions["case"] == case, BOX].to_numpy():
            array[z, y : y + height, x : x + width] = 255
        volume = nibabel.Nifti1Image(array.T, np.diag([0.5, 0.5, 1, 1]))
        volume.header["cal_max"] = 255  # Without a window, so bright a lesion would be taken for metal.
        nibabel.save(volume, image)
    io.write_dataset(Dataset(dataset.cases.assign(image=images), dataset.lesions), folder)
    return io.read_dataset(folder)


class Explainer:
    """A stand-in for a network: its heat fills the mark's box, on a map that covers only part of the slice."""

    def explain(self, case, mark):
        heat = np.zeros((70, 50), np.float32)
        top, left, height, width = (int(mark[name]) for name in ("y", "x", "height", "width"))
        heat[top // 2 - 2 : (top + height) // 2 - 2, left // 2 - 1 : (left + width) // 2 - 1] = 1
        positions = np.c_[[top, left, top + height, left + width]] + np.array([-2, 0, 2])
        return Explanation(
            int(mark["slice"]), (4, 2, 144, 102), heat, None, positions, np.tile([0.2, 0.6, 0.2], (4, 1))
        )
