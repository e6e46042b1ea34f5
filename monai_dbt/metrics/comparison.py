"""Several methods on the same cases: paired differences and the Dorfman-Berbaum-Metz test."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.metrics.dbm import DbmResult, dbm_test
from monai_dbt.metrics.evaluation import Evaluation, evaluate
from monai_dbt.metrics.intervals import FEWEST_PATIENTS, Bootstrapped, difference_of_runs, holm, mean_of_runs
from monai_dbt.metrics.jafroc import jafroc_tables
from monai_dbt.metrics.scope import seen_patients


@dataclass(frozen=True, eq=False)
class Comparison:
    """The evaluations of several methods on the same cases and the same draws of patients. ``compare`` makes it.

    Args:
        evaluations: each method's first run, by name. The first method is the reference.
        repeats: the further runs of the methods that have some, such as other seeds.

    Examples:
        >>> from monai_dbt import io
        >>> results = io.read_results("results")
        >>> comparison = compare(io.read_dataset("cohort"), {"old": results, "new": results}, bootstrap=100)
        >>> comparison.means().query("figure == 'mean_sensitivity'")["name"].tolist()
        ['old', 'new']
    """

    evaluations: dict[str, Evaluation]
    repeats: dict[str, list[Evaluation]] = field(default_factory=dict)

    @property
    def runs(self) -> dict[str, list[Evaluation]]:
        """All runs of each method."""
        return {name: [first, *self.repeats.get(name, [])] for name, first in self.evaluations.items()}

    @cached_property
    def figures(self) -> dict[str, dict[str, list[Bootstrapped]]]:
        """By method and figure, each run's value and samples. Only the figures that every run has are given."""
        own = {name: [run.bootstrapped() for run in runs] for name, runs in self.runs.items()}
        every = [figures for runs in own.values() for figures in runs]
        shared = [figure for figure in every[0] if all(figure in figures for figures in every)]
        return {name: {figure: [run[figure] for run in runs] for figure in shared} for name, runs in own.items()}

    def means(self) -> pd.DataFrame:
        """Each method's figures as ``name, figure, runs, value, low, high, sd``.

        ``value`` is the mean over the runs and ``sd`` their sample standard deviation, which is NaN for one run.
        """
        return pd.DataFrame(
            {"name": name, "figure": figure, "runs": len(runs), **asdict(mean_of_runs(runs))}
            | {"sd": pd.Series([run.value for run in runs]).std()}
            for name, figures in self.figures.items()
            for figure, runs in figures.items()
        )

    def differences(self) -> pd.DataFrame:
        """Each of the other methods minus the reference, as ``name, figure, value, low, high, p, p_holm``.

        Intervals and p-values cover the choice of patients and, where a method has several runs, the choice of seeds.
        ``p_holm`` allows for the number of methods that are set against the reference.
        """
        (_, reference), *others = self.figures.items()
        table = pd.DataFrame(
            {"name": name, "figure": figure, **asdict(difference_of_runs(runs, reference[figure]))}
            for name, figures in others
            for figure, runs in figures.items()
        )
        return table.assign(p_holm=table.groupby("figure")["p"].transform(holm))

    def jafroc(self) -> tuple[str, DbmResult] | None:
        """The figure of merit that is used and its Dorfman-Berbaum-Metz test, with each method as a modality.

        Normal cases count where every method answered them. There is no test, and the result is None, for fewer than
        six patients with lesions, for patients who do not vary at all, and for methods with several runs.
        """
        first = next(iter(self.evaluations.values()))
        if first.diseased_patients < FEWEST_PATIENTS or any(self.repeats.values()):
            return None
        tables = {name: jafroc_tables(each.matches, each.unit) for name, each in self.evaluations.items()}
        truth = next(iter(tables.values()))[1]
        for _, own in tables.values():
            truth = truth[truth["case"].isin(own["case"])]
        figure = "wafroc" if truth.loc[truth["lesion"] == 0, "patient"].nunique() >= 2 else "wafroc1"
        marks = pd.concat([own.assign(modality=name) for name, (own, _) in tables.items()])
        marks = marks[marks["case"].isin(truth["case"])].reset_index(drop=True)
        marks["modality"] = pd.Categorical(marks["modality"], list(tables))
        test, least = dbm_test(marks, truth, figure), 2.0 ** (1 - first.diseased_patients)
        if np.isnan(test.f):
            return None
        pairs = test.differences.assign(p=test.differences["p"].clip(lower=least))
        return figure, replace(test, p=max(test.p, least), differences=pairs)


def compare(dataset: Dataset, results: Mapping[str, Results | Sequence[Results]], **options: Any) -> Comparison:
    """Score two or more methods on the same cases, so that their differences can be tested.

    A patient whom any of the models was trained on is left out for all of them.

    Args:
        dataset: the cases and their lesions.
        results: by name, each method's results, or a list with the results of each of its runs. The first method is
            the reference.
        options: the arguments of ``evaluate``.

    Examples:
        >>> from monai_dbt import io
        >>> results = io.read_results("results")
        >>> comparison = compare(io.read_dataset("cohort"), {"old": results, "new": results}, bootstrap=100)
        >>> set(comparison.differences()["p"])
        {1.0}
    """
    if len(results) < 2:
        raise InputError(f"A comparison needs at least two methods, not {len(results)}.")
    if options.get("bootstrap") == 0:
        raise InputError("A comparison needs bootstrap samples for its paired differences.")
    return evaluate_runs(dataset, results, **options)


def evaluate_runs(dataset: Dataset, results: Mapping[str, Results | Sequence[Results]], **options: Any) -> Comparison:
    """``compare``, for any number of methods."""
    methods = {name: [each] if isinstance(each, Results) else list(each) for name, each in results.items()}
    every = tuple(run for runs in methods.values() for run in runs)
    seen = (seen_patients(dataset, run) for run in every)
    options["training_patients"] = set(options.get("training_patients", ())).union(*seen)
    scored: dict[str, list[Evaluation]] = {}
    for name, runs in methods.items():
        if not runs:
            raise InputError(f"The method {name!r} has no results.")
        for number, run in enumerate(runs, start=1):
            label = name if len(runs) == 1 else f"{name}, run {number}"
            try:
                evaluation = evaluate(dataset, run, **options)
            except InputError as error:
                raise InputError(f"{label}: {error}") from error
            reference, (first, *_) = next(iter(scored.items()), (name, [evaluation]))
            ours, theirs = evaluation.matches, first.matches
            if not ours.cases["case"].equals(theirs.cases["case"]):
                raise InputError(
                    f"{reference} covers {len(theirs.cases):,} cases ({theirs.scope}), but {label} covers "
                    f"{len(ours.cases):,} ({ours.scope}). A paired comparison needs the same cases: choose a split "
                    "that both cover, or predict the same cases with both."
                )
            options["fps"] = first.fps
            scored.setdefault(name, []).append(replace(evaluation, draws=first.draws, compared_with=every))
    return Comparison({name: runs[0] for name, runs in scored.items()}, {n: runs[1:] for n, runs in scored.items()})
