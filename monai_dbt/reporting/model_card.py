"""The model card of a packed bundle. It takes counts and figures, never a name, a path or a case."""

from collections.abc import Mapping
from typing import Any

from monai_dbt.core.results import cautions

_LIMITS = """\
- Research software, not a medical device. Do not use it to diagnose or treat anyone.
- It looks for masses. It is not trained for calcifications, and a volume without marks is not shown to be normal.
- Its figures hold for data like that described above. Another scanner, reconstruction or population can change them.
- Scores rank marks; they are not probabilities of cancer."""


def model_card(
    file_name: str,
    description: Mapping[str, Any],
    metrics: Mapping[str, Any] | None,
    data: str | None = None,
    licence: str | None = None,
    own_code: bool = False,
) -> str:
    """Markdown from the content of ``model.json`` and, if there is one, ``metrics.json``."""
    network, spec = description.get("detector") == "network", description.get("network")
    name = description.get("name") or (spec and f"{spec['architecture']} ({spec['backbone']})")
    what = f"`{name}`" if network else "The featureless detector"
    use = f"    monai-dbt predict {file_name} VOLUME.dcm --out results"
    if own_code:
        use += " --trust-code\n\nThe model runs its author's code. Read it in `models/model.json` before you trust it."
    sections = {
        "Use": use,
        "Data": _data(description, data),
        "Metrics": _figures(metrics, description.get("threshold")),
        "Limits": _LIMITS + ("" if network else "\n- The knowledge base holds regions of the training images."),
        "Licence": f"The configs are under Apache-2.0 (`LICENSE`). The model: {licence or 'no licence was stated'}.",
    }
    head = (
        f"# Mass detector for digital breast tomosynthesis\n\n{what}, made with monai_dbt {description['version']}.\n"
    )
    return head + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _data(description: Mapping[str, Any], data: str | None) -> str:
    facts = description.get("trained_on") or {}
    counts = ", ".join(f"{facts[name]:,} {name}" for name in ("patients", "cases", "lesions") if name in facts)
    parent = description.get("parent") and f"It started from `{description['parent']['model']}`."
    return " ".join([f"Trained on {counts or 'unstated data'}.", *filter(None, [parent, *cautions(description), data])])


def _figures(metrics: Mapping[str, Any] | None, threshold: Mapping[str, Any] | None) -> str:
    if metrics is None:
        return "No evaluation of these weights was found beside them."
    rows = {**metrics["sensitivity"], "mean_sensitivity": metrics["mean_sensitivity"]}
    lines = [
        f"On {metrics['cases']:,} cases with {metrics['lesions']:,} lesions (split: {metrics['about'].get('split')}), "
        f"by the `{metrics['rule']}` hit rule, with intervals from redrawing patients.",
        "",
        f"| False positives per {metrics['false_positives_per']} | Sensitivity | 95% interval |",
        "|---|---|---|",
    ]
    for name, value in rows.items():
        interval = " to ".join(f"{end:.2f}" for end in metrics["intervals"].get(name, []))
        lines.append(f"| {name.removesuffix('_sensitivity')} | {value:.2f} | {interval} |")
    if threshold:
        lines.append(f"\nThe operating threshold is {threshold['score']:.3g}.")
    return "\n".join(lines)
