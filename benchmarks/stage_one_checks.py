"""Two checks of the featureless detector's default stage 1, on the slices of labelled datasets.

python benchmarks/stage_one_checks.py margin DATASET...     the whole detector, with and without the term `margin`
python benchmarks/stage_one_checks.py foreign COHORT        stage 1 beside metal, an implant or a paddle
"""

import sys
from dataclasses import replace

import numpy as np
from scipy import ndimage

from monai_dbt import io, metrics
from monai_dbt.core import Volume
from monai_dbt.detectors.featureless import Scan, Study, make_settings
from monai_dbt.detectors.featureless.collecting import lesions_hit

PATIENTS, BEST = 16, 3
WHITE = 4095


def margin(*folders):
    for folder in folders:
        dataset = io.read_dataset(folder)
        flat = io.open_case(next(iter(dataset))).shape[0] == 1
        rule, fps = ("dbtex", (0.25, 0.5, 1, 2)) if flat else ("centre", (1, 2, 3, 4))
        results = {}
        for weight in (0, 0.5):
            study = Study(dataset, make_settings(source="slices", margin=weight), rule)
            results[f"margin {weight}"] = study.results()["Blend with scheme A"]
        comparison = metrics.compare(dataset, results, rule=rule, fps=fps)
        print(
            dataset.name, {name: each.figures()["mean_sensitivity"][0] for name, each in comparison.evaluations.items()}
        )
        print(comparison.differences().query("figure == 'mean_sensitivity'").round(3).to_string(), flush=True)


def with_foreign_matter(volume, lesions):
    """A simulated volume as it is, and with each kind of foreign matter. None of it covers a mass."""
    array, mm = volume.array, volume.spacing[1]
    z, y, x = np.ogrid[tuple(slice(size) for size in array.shape)]
    x = x if array[:, :, 0].any() else x[..., ::-1]  # From the chest wall.
    clear = np.ones(array.shape[1:], bool)
    in_masses, outside = array.copy(), array.copy()
    for box in lesions.itertuples():
        top, left, bottom, right = np.array([box.y, box.x, box.y + box.height, box.x + box.width], int)
        row, column, gap = (top + bottom) // 2, (left + right) // 2, int(5 / mm)
        clear[max(top - gap, 0) : bottom + gap, max(left - gap, 0) : right + gap] = False
        in_masses[max(box.slice - 3, 0) : box.slice + 4, row : row + int(2 / mm), column : column + int(3 / mm)] = WHITE
    outside[len(array) // 2, :3, :3] = 60_000
    body = ((z / len(array) - 0.5) / 0.4) ** 2 + ((y / array.shape[1] - 0.5) / 0.22) ** 2 + (x * mm / 35) ** 2 < 1
    implant = ndimage.uniform_filter((body & clear).astype(np.float32), (5, 3, 3))
    yield "nothing", volume
    yield "metal, in a file without a window", Volume(outside, volume.spacing)
    yield "a clip in each mass", replace(volume, array=in_masses)
    yield "an implant", replace(volume, array=array + implant * (WHITE - array))
    yield "a paddle's edge", replace(volume, array=np.where((y * mm < 40) & (y * mm > 34) & clear, WHITE, array))
    yield "a paddle in the last slices", replace(volume, array=np.where(z >= len(array) - 3, WHITE, array))


def foreign(folder):
    dataset = io.read_dataset(folder)
    dataset = dataset.select(dataset.lesions["case"].unique()[-PATIENTS:])
    found = {}
    for case in dataset:
        lesions = dataset.lesions[dataset.lesions["case"] == case.id]
        for name, volume in with_foreign_matter(io.read_case(case), lesions):
            for robust in (False, True):
                scan = Scan(replace(case, image=volume), make_settings(source="slices", robust=robust))
                marks = scan.candidates()[:BEST]
                hit = lesions_hit(scan, marks, lesions, "centre")
                found.setdefault((name, robust), []).extend(marks["score"].groupby(hit).max().drop(-1, errors="ignore"))
    print(f"Of {len(dataset.lesions)} masses, those among the {BEST} best marks, and their mean score")
    for (name, robust), scores in found.items():
        print(f"{name:36} robust={robust!s:6} {len(scores):3} {sum(scores) / max(len(scores), 1):6.2f}")


if __name__ == "__main__":
    {"margin": margin, "foreign": foreign}[sys.argv[1]](*sys.argv[2:])
