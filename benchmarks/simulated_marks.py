"""Marks drawn from a known model, without images: for timing the statistics and checking their intervals."""

import numpy as np
import pandas as pd

from monai_dbt.core import Dataset, Results

SLICES = 60


def simulate_marks(
    patients: int, seed: int, *, diseased: float = 0.5, false_per_volume: float = 5.0, skill: float = 1.6
) -> tuple[Dataset, Results]:
    """Two views of one breast for each patient; the seed fixes the dataset whatever the skill.

    Both views show the same one or two lesions and share a patient's ease and rate of false marks, so an analysis
    that took lesions or volumes as independent would be too confident. One lesion in twenty is never marked.
    """
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 2)
    ids = np.array([f"case-{number:06}" for number in range(len(patient))], object)
    cases = pd.DataFrame({"case": ids, "image": "", "patient": patient.astype(str), "labelled": True})
    cases = cases.assign(view=np.tile(["lcc", "lmlo"], patients), slices=SLICES, pixel_mm=0.1, slice_mm=1.0)
    cases["density"] = random.choice(list("abcd"), patients)[patient]

    count = np.where(np.arange(patients) < diseased * patients, 1 + (random.random(patients) < 0.2), 0)
    case = np.repeat(np.arange(len(patient)), count[patient])
    side, second = random.integers(50, 300, len(case)), np.append(False, case[1:] == case[:-1])
    lesions = pd.DataFrame({"case": ids[case], "x": 100 + 400 * second, "y": 100, "width": side, "height": side})
    lesions = lesions.assign(
        slice=30, depth=np.nan, ignore=False, kind=random.choice(["mass", "distortion"], len(case))
    )

    ease, rate = random.normal(size=patients), random.gamma(4, false_per_volume / 4, patients)
    false_case = np.repeat(np.arange(len(patient)), random.poisson(rate[patient]))
    false = pd.DataFrame({"case": ids[false_case], "x": 900, "y": 900, "width": 90, "height": 90, "slice": 20})
    false["score"] = random.normal(size=len(false))
    noise = np.random.default_rng([seed, round(1000 * skill)]).normal(scale=0.6, size=len(case))
    hits = lesions[list(false.columns[:-1])].assign(score=skill + ease[patient[case]] + noise)
    marks = pd.concat([hits[random.random(len(hits)) < 0.95], false], ignore_index=True)
    marks = marks.assign(z=marks["slice"] - 2, depth=5)
    answers = pd.DataFrame({"case": ids, "status": "ok", "reason": "", "slices": SLICES})
    return Dataset(cases, lesions, "simulated marks"), Results(marks, answers)
