"""Several detectors on the same cases: paired differences and the Dorfman-Berbaum-Metz test."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError
from monai_dbt.core.results import Results
from monai_dbt.metrics.dbm import DbmResult, dbm_test
from monai_dbt.metrics.evaluation import Evaluation, evaluate
from monai_dbt.metrics.intervals import holm, paired_difference
from monai_dbt.metrics.jafroc import jafroc_tables


@dataclass(frozen=True, eq=False)
class Comparison:
    """Evaluations by name, on the same cases and the same bootstrap draws. The first is the reference."""

    evaluations: dict[str, Evaluation]

    def differences(self) -> pd.DataFrame:
        """Each of the others minus the reference: ``name, figure, value, low, high, p, p_holm``.

        ``p_holm`` allows for the number of results set against the reference.
        """
        (_, reference), *others = ((name, each.figures()) for name, each in self.evaluations.items())
        rows, patients = [], len(np.unique(next(iter(self.evaluations.values())).target_patient))
        for name, figures in others:
            for figure, (value, samples) in figures.items():
                difference = paired_difference(value - reference[figure][0], samples - reference[figure][1], patients)
                rows.append({"name": name, "figure": figure, **asdict(difference)})
        table = pd.DataFrame(rows)
        return table.assign(p_holm=table.groupby("figure")["p"].transform(holm))

    def jafroc(self) -> tuple[str, DbmResult] | None:
        """The figure of merit used and its test, with each detector as a modality; None for too few patients.

        Normal cases count where every detector answered them.
        """
        matches = [each.matches for each in self.evaluations.values()]
        first, normal = matches[0], np.logical_and.reduce([each.normal for each in matches])
        if len(np.unique(first.patient[first.positive])) < 2:
            return None
        figure = "wafroc" if len(np.unique(first.patient[normal])) >= 2 else "wafroc1"
        shared, tables = first.cases.loc[first.positive | normal, "case"], [jafroc_tables(each) for each in matches]
        marks = pd.concat([m.assign(modality=name) for name, (m, _) in zip(self.evaluations, tables, strict=True)])
        marks = marks[marks["case"].isin(shared)].reset_index(drop=True)
        marks["modality"] = pd.Categorical(marks["modality"], list(self.evaluations))
        truth = tables[0][1]
        return figure, dbm_test(marks, truth[truth["case"].isin(shared)], figure)


def compare(dataset: Dataset, results: Mapping[str, Results], **options: Any) -> Comparison:
    """Score two or more named results alike. ``options`` are those of ``evaluate``."""
    if len(results) < 2:
        raise InputError(f"A comparison needs at least two results, not {len(results)}.")
    if options.get("bootstrap") == 0:
        raise InputError("A comparison needs bootstrap samples for its paired differences.")
    evaluations: dict[str, Evaluation] = {}
    for name, each in results.items():
        try:
            evaluations[name] = evaluate(dataset, each, **options)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        reference = next(iter(evaluations))
        ours, theirs = evaluations[name].matches, evaluations[reference].matches
        if not ours.cases["case"].equals(theirs.cases["case"]):
            raise InputError(
                f"{reference} covers {len(theirs.cases):,} cases ({theirs.scope}), but {name} covers "
                f"{len(ours.cases):,} ({ours.scope}). A paired comparison needs the same cases: choose a split "
                "that both cover, or predict the same cases with both."
            )
        options["fps"] = evaluations[name].fps
    return Comparison(evaluations)
