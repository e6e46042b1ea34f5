"""Compares methods and writes the table, the curves and the report."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_dbt import io
from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import PathLike, write_json, write_text
from monai_dbt.core.results import Results, cautions
from monai_dbt.engines.workflows.evaluate import summarise_results, with_header_facts
from monai_dbt.metrics.comparison import Comparison, compare
from monai_dbt.metrics.summary import FORMAT_VERSION, records
from monai_dbt.reporting import tables
from monai_dbt.reporting.curves import MeanCurve, cancer_figure, froc_figure
from monai_dbt.reporting.pages import render

STUDY_FILE = "runs.json"  #: lists the results folders of a finished study


def write_comparison(
    dataset: Dataset,
    results: Mapping[str, Results | Sequence[Results]],
    out_dir: PathLike,
    *,
    by: Sequence[str] = (),
    **options: Any,
) -> Comparison:
    """Compare methods on the same cases and write the files of the ``compare`` command.

    These are the report ``comparison.html``, the table as ``.csv``, ``.md`` and ``.tex``, every figure as ``.json``,
    the FROC curves as ``.pdf`` and, with pathology, the ROC curves for cancer as ``comparison-roc.pdf``.

    Args:
        dataset: the cases and their lesions.
        results: by name, each method's results, or a list with the results of each of its runs. The first method is
            the reference.
        out_dir: the folder to write into.
        by: columns of either table to add to the subgroups.
        options: the arguments of ``metrics.evaluate``.

    Examples:
        >>> from monai_dbt import io
        >>> dataset, results = io.read_dataset("cohort"), io.read_results("results")
        >>> list(write_comparison(dataset, {"old": results, "new": results}, "compared", bootstrap=100).evaluations)
        ['old', 'new']
    """
    every = [run for each in results.values() for run in ([each] if isinstance(each, Results) else each)]
    comparison = compare(with_header_facts(dataset, *every), results, **options)
    reference, first = next(iter(comparison.evaluations.items()))
    runs = {
        name: [summarise_results(run, dataset, run.matches.results, by) for run in own]
        for name, own in comparison.runs.items()
    }
    summaries, means = _by_run(runs), comparison.means().set_index(["name", "figure"])
    summary = {
        "format_version": FORMAT_VERSION,
        "verdict": tables.verdict(comparison),
        "reference": reference,
        "notes": _notes(runs),
        "methods": {name: dict(zip(means.loc[name].index, records(means.loc[name]), strict=True)) for name in runs},
        "results": summaries,
        "differences": records(comparison.differences()),
        "jafroc": _jafroc(comparison),
    }
    legend = "Brackets: 95% patient bootstrap interval."
    if len(summaries) > len(runs):
        legend = "Mean ± standard deviation over the runs. Brackets: 95% interval over patients and runs."
    legend += f" p: paired test against {reference}, adjusted by Holm's method."
    caption = f"{tables.caption_of(first, dataset.name)} {legend.replace('test against', 'test of the mean against')}"
    caption += "".join(tables.unanswered_text(run, name) for name, run in _by_run(comparison.runs).items())
    curves = [MeanCurve(own) for own in comparison.runs.values()]

    stem, roc = Path(out_dir, "comparison"), Path(out_dir, "comparison-roc.pdf")
    tables.write_tables(tables.figure_table(comparison), caption, stem, f"{tables.cancer_caption(first)} {legend}")
    write_json(stem.with_suffix(".json"), summary)
    write_text(stem.with_suffix(".html"), render("comparison.html", summary=summary, runs=runs, curves=curves))
    tables.save_figure(froc_figure(comparison.runs), stem.with_suffix(".pdf"))
    roc.unlink(missing_ok=True)
    if figure := cancer_figure(comparison.runs):
        tables.save_figure(figure, roc)
    return comparison


def read_runs(folders: Sequence[Path]) -> list[Results]:
    """The runs of one method. A folder may hold results, a training run, or a study with several runs."""
    found: list[Path] = []
    for folder in folders:
        trained = (folder / "eval" / "marks.csv").is_file()
        if (folder / STUDY_FILE).is_file():
            if trained:
                raise InputError(f"{folder} holds both a study and a single run. Name its eval or seed-N folders.")
            with reading(folder / STUDY_FILE):
                found += [folder / each for each in json.loads((folder / STUDY_FILE).read_bytes())["results"]]
        elif (folder / "marks.csv").is_file() or not any([*folder.glob("seed-*/"), *folder.glob("fold-*/")]):
            found.append(folder / "eval" if trained else folder)
        else:
            raise InputError(f"The study in {folder} is not finished. The command that began it resumes it.")
    resolved = [folder.resolve() for folder in found]
    if twice := [folder for folder in found if resolved.count(folder.resolve()) > 1]:
        raise InputError(f"{twice[0]} is given twice for one method, which would hide how much its runs vary.")
    return [io.read_results(folder) for folder in found]


def _by_run(methods: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    return {
        name if len(runs) == 1 else f"{name}, run {number}": run
        for name, runs in methods.items()
        for number, run in enumerate(runs, start=1)
    }


def _notes(methods: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[str]:
    """Each note once, with the methods that it is about unless it is about them all."""
    about: dict[str, list[str]] = {}
    for name, runs in methods.items():
        for run in runs:
            own = run["about"].get("notes") or []
            for note in (*cautions(run["about"]), *(own if isinstance(own, list) else [own]), *run["notes"]):
                about.setdefault(str(note), []).append(name)
        if len(runs) == 1 and any(len(others) > 1 for others in methods.values()):
            about.setdefault("There is one run, so another seed's effect is not covered.", []).append(name)
    return [
        note if set(names) == set(methods) else f"{', '.join(dict.fromkeys(names))}: {note}"
        for note, names in about.items()
    ]


def _jafroc(comparison: Comparison) -> dict[str, Any] | None:
    if (tested := comparison.jafroc()) is None:
        return None
    figure, test = tested
    return {
        "figure": figure,
        "values": test.means.to_dict(),
        "f": test.f,
        "df": test.df,
        "p": test.p,
        "differences": records(test.differences),
    }
