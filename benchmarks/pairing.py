"""How well marks are paired between CC and MLO views, and whether support from the other view improves their scores.

python benchmarks/pairing.py DATASET RESULTS...      several results, such as seeds, are averaged

With support, a mark's logit gains the best score in the other view, weighted by how well the two distances from the
nipple agree. The control gives it that score whatever the distances are.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from monai_dbt import io, metrics
from monai_dbt.detectors.pairing import MOST_APART_MM, pair_views, paired_views, with_support
from monai_dbt.metrics.hit_rules import assign_marks
from monai_dbt.metrics.intervals import paired_difference


def lesion_distances(dataset, results, views):
    """How far a lesion's two distances from the nipple differ, in breasts with one lesion in each view."""
    truth = replace(results, marks=dataset.lesions[~dataset.lesions["ignore"]].assign(score=1.0))
    lesions = pair_views(truth, dataset).marks.join(views, on="case")
    single = lesions.groupby("breast").filter(lambda own: sorted(own["view"]) == ["cc", "mlo"])
    return single.groupby("breast")["nipple_mm"].agg(np.ptp), single


def true_pairs(results, single, rule):
    """For each such lesion that is marked in both views: is its best mark paired with one of it in the other view?"""
    marks, slices = results.marks, single["case"].map(results.cases.set_index("case")["slices"]).to_numpy()
    hit = assign_marks(marks, single.reset_index(drop=True), slices, rule)
    hits = marks[hit >= 0].assign(breast=single["breast"].to_numpy()[hit[hit >= 0]])
    both = [own for _, own in hits.groupby("breast") if own["case"].nunique() == 2]
    return [(own["pair"] == own.at[own["score"].idxmax(), "pair"]).sum() == 2 for own in both]


def main(folder, *runs):
    dataset, figures, right, known = io.read_dataset(folder), [], [], None
    for run in runs:
        results = io.read_results(run)
        if known is not None:  # The nipples are those of the first run.
            results = replace(
                results, cases=results.cases[["case", "status", "slices", "rows", "columns"]].merge(known)
            )
        results = pair_views(results, dataset)
        known, views = results.cases[["case", "nipple_x", "nipple_y"]], paired_views(results, dataset)
        rule, fps = ("dbtex", (0.25, 0.5, 1, 2)) if results.cases["slices"].max() == 1 else ("centre", (1, 2, 3, 4))
        kinds = {
            "alone": results,
            "support": with_support(results, dataset),
            "control": with_support(results, dataset, np.inf),
        }
        scored = {name: metrics.evaluate(dataset, each, rule=rule, fps=fps) for name, each in kinds.items()}
        figures.append([np.append(*each.figures()["mean_sensitivity"]) for each in scored.values()])
        apart, single = lesion_distances(dataset, results, views)
        right += true_pairs(results, single, rule)
        print(run, pd.Series(figures[-1], kinds).str[0].round(3).to_dict(), flush=True)
    print(
        f"{len(apart)} lesions: distances differ by {apart.median():.1f} mm (median), {apart.quantile(0.9):.1f} (90%)."
    )
    print(f"{(apart <= MOST_APART_MM).sum()} can be paired. Marked in both views: {len(right)}; paired: {sum(right)}.")
    means, patients = dict(zip(kinds, np.mean(figures, axis=0), strict=True)), len(set(scored["alone"].target_patient))
    print(f"Mean sensitivity at {fps}, {rule} rule:", {name: round(each[0], 3) for name, each in means.items()})
    for first, second in (("support", "alone"), ("control", "alone"), ("support", "control")):
        difference = means[first] - means[second]  # Every evaluation draws the same patients.
        print(f"{first} - {second}: {paired_difference(difference[0], difference[1:], patients)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
