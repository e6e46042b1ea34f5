"""Measures the evaluation: agreement with reference scorers, speed, memory and the coverage of intervals.

    python benchmarks/evaluation.py references|scale|coverage|seeds

``references`` needs ``MONAI_DBT_TEST_DATA``. Each part runs alone, so that its peak memory is its own.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from simulated_marks import SLICES, simulate_marks

from monai_dbt import io
from monai_dbt.cli.main import main
from monai_dbt.io.exchange import dbtex
from monai_dbt.metrics import Evaluation, compare, dbm_test, dbtex_score, evaluate, summarise
from monai_dbt.metrics.intervals import Bootstrapped, difference_of_runs, mean_of_runs

OFFICIAL_SECONDS = 14.0  # the challenge's scorer on the largest table, on two cores


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def references() -> None:
    data = Path(os.environ["MONAI_DBT_TEST_DATA"])

    def score(name: str) -> dict[str, float]:
        labels = dbtex.read_labels(data / "bcs_dbt_tables/BCS-DBT-labels-train-v2.csv")
        boxes = dbtex.read_boxes(data / "bcs_dbt_tables/BCS-DBT-boxes-train-v2.csv")
        return dbtex_score(labels, boxes, dbtex.read_predictions(data / "dbtex_scoring" / name))

    for name, expected in json.loads((data / "dbtex_scoring/expected.json").read_text()).items():
        scores, seconds = zip(*(timed(score, name) for _ in range(3)), strict=True)
        error = max(abs(scores[0][key] - value) for key, value in expected.items())
        print(f"DBTex {name}: largest error {error:.1e}, {np.median(seconds):.3f} s with reading")
    print(
        f"The last is {OFFICIAL_SECONDS / np.median(seconds):.0f} times as fast as the official {OFFICIAL_SECONDS:g} s"
    )
    for study, figure in (("dataset01", "wafroc"), ("dataset02", "roc")):
        test = dbm_test(*(pd.read_csv(data / f"jafroc/{study}_{part}.csv") for part in ("marks", "truth")), figure)
        print(f"{study} {figure}: {test.means.round(6).tolist()}, F {test.f:.6f}, p {test.p:.8f}")


def scale() -> None:
    import nibabel

    def peak() -> str:
        return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB"

    dataset, results = simulate_marks(10_000, seed=0, diseased=0.1, false_per_volume=9.9)
    print(f"{len(dataset):,} volumes, {len(dataset.lesions):,} lesions, {len(results.marks):,} marks, 2,000 samples")
    print(f"FROC with intervals: {timed(lambda: evaluate(dataset, results).estimates())[1]:.1f} s, {peak()}")
    print(f"All of metrics.json: {timed(lambda: summarise(evaluate(dataset, results)))[1]:.1f} s, {peak()}")
    with tempfile.TemporaryDirectory() as folder:
        noise = np.random.default_rng(0).integers(0, 256, (1100, 1100, SLICES), np.uint8)  # compresses worst
        nibabel.save(nibabel.Nifti1Image(noise, np.diag([0.1, 0.1, 1, 1])), f"{folder}/noise.nii")
        io.write_dataset(replace(dataset, cases=dataset.cases.assign(image=f"{folder}/noise.nii")), folder)
        io.write_results(results, f"{folder}/results")
        _, seconds = timed(main, ["evaluate", folder, f"{folder}/results"])
        size = Path(folder, "results/report.html").stat().st_size
    print(f"The command, with tables and pictures: {seconds:.1f} s, {peak()}, report {size / 1e6:.1f} MB")


def coverage(studies: int = 600, samples: int = 500) -> None:
    """Two detectors of all but equal skill, against their figures on a population of 200,000 patients."""
    population = evaluate(*simulate_marks(200_000, seed=0), bootstrap=0)
    truth = {name: each.value for name, each in population.bootstrapped().items()}
    rows = []
    for seed in range(1, studies + 1):
        (dataset, first), (_, second) = simulate_marks(100, seed), simulate_marks(100, seed, skill=1.601)
        comparison = compare(dataset, {"first": first, "second": second}, bootstrap=samples, seed=seed)
        large, small = comparison.evaluations["first"], evaluate(*simulate_marks(30, studies + seed), bootstrap=samples)
        estimates = {
            "100 patients": {n: f.estimate() for n, f in large.bootstrapped().items()},
            "30 patients": small.estimates(),
        }
        row = {
            (size, name): e.low <= truth[name] <= e.high for size in estimates for name, e in estimates[size].items()
        }
        mean = comparison.differences().set_index("figure").loc["mean_sensitivity"]
        row["100 patients", "paired difference"] = mean["low"] <= 0 <= mean["high"]
        row["100 patients", "DBM test does not reject"] = comparison.jafroc()[1].p >= 0.05
        (dataset, first), (_, second) = (simulate_marks(12, seed, skill=skill) for skill in (1.6, 1.601))
        few = [
            [Bootstrapped(*evaluate(dataset, each, bootstrap=samples).figures()["mean_sensitivity"], 6)]
            for each in (first, second)
        ]
        row["12 patients", "paired difference"] = difference_of_runs(*few).p >= 0.05
        rows.append(row)
    print(f"Share of {studies} studies (standard error {np.sqrt(0.95 * 0.05 / studies):.3f}), {samples} samples each")
    for (size, name), share in pd.DataFrame(rows).mean().items():
        print(f"{size}, {name}: {share:.3f}")


def _study_with_pathology(patients: int, seed: int, samples: int) -> Evaluation:
    """Half the patients have lesions, and two thirds of those have cancer."""
    dataset, results = simulate_marks(patients, seed)
    cancer = dataset.cases["patient"].astype(int) < patients / 3
    dataset = replace(dataset, cases=dataset.cases.assign(pathology=np.where(cancer, "cancer", "benign")))
    return evaluate(dataset, results, bootstrap=samples, seed=seed)


def _training_runs(base: Evaluation, shifts: np.ndarray, random: np.random.Generator) -> dict[str, list[Bootstrapped]]:
    """One method's runs. The method suits some patients, and a run shifts all its hits and disturbs every mark."""
    matches = base.matches
    hit, patient = ~matches.false, matches.patient[matches.mark_case]
    suited = random.normal(0, 0.4, matches.patient.max() + 1)[patient]
    figures: dict[str, list[Bootstrapped]] = {"mean sensitivity": [], "cancer AUC": []}
    for shift in shifts:
        marks = matches.marks.assign(score=matches.scores + hit * (suited + shift) + random.normal(0, 0.4, len(hit)))
        run = replace(base, matches=replace(matches, marks=marks, results=replace(matches.results, marks=marks)))
        figures["mean sensitivity"].append(Bootstrapped(*run.figures()["mean_sensitivity"], run.diseased_patients))
        figures["cancer AUC"].append(run.pathology.rocs["breast"].area)
    return figures


def seeds(studies: int = 400, samples: int = 300, patients: int = 100) -> None:
    """Methods whose seeds vary little or much, against their mean over 20,000 patients and all seeds."""
    from scipy.special import ndtri

    spreads, random = {"little": 0.05, "much": 0.4}, np.random.default_rng(0)
    population, quantiles = _study_with_pathology(20_000, 0, 0), ndtri((np.arange(15) + 0.5) / 15)
    truth = {}
    for kind, spread in spreads.items():
        for figure, runs in _training_runs(population, spread * quantiles / quantiles.std(), random).items():
            truth[kind, figure], sd = np.mean(values := [run.value for run in runs]), np.std(values)
            print(f"Seeds vary {kind}: {figure} {truth[kind, figure]:.3f}, standard deviation {sd:.3f}")
    rows = []
    for seed in range(1, studies + 1):
        base = _study_with_pathology(patients, seed, samples)
        first, second = (
            {k: _training_runs(base, random.normal(0, s, 5), random) for k, s in spreads.items()} for _ in "12"
        )
        for figure, count in product(first["much"], (2, 3, 5)):
            row = {"figure": figure, "seeds": count}
            for one, other in (("little", "little"), ("much", "much"), ("much", "little")):
                change = difference_of_runs(first[one][figure][:count], second[other][figure][:count])
                row[f"{one} - {other}"] = change.low <= truth[one, figure] - truth[other, figure] <= change.high
            for kind in spreads:
                mean = mean_of_runs(first[kind][figure][:count])
                row[f"mean, {kind}"] = mean.low <= truth[kind, figure] <= mean.high
            pair = difference_of_runs(first["much"][figure][:1], second["much"][figure][:1])
            rows.append(row | {"one seed each, much": pair.low <= 0 <= pair.high})
    print(f"Coverage in {studies} studies of {patients} patients (standard error {np.sqrt(0.95 * 0.05 / studies):.3f})")
    print(pd.DataFrame(rows).groupby(["figure", "seeds"]).mean().round(3).to_string())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (references, scale, coverage, seeds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
