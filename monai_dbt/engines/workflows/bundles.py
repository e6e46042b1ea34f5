"""Runs the bundles that ship in the package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_dbt.core.errors import unknown_name

BUNDLES = ("cunet", "featureless")


def bundle_folder(name: str) -> Path:
    """Where a bundle lies: inside the installed package, or beside it in a checkout."""
    if name not in BUNDLES:
        raise unknown_name("bundle", name, BUNDLES)
    package = Path(__file__).parents[2]
    return (package if (package / "bundles").is_dir() else package.parent) / "bundles" / name


def run_bundle(bundle: str = "cunet", overrides: Mapping[str, Any] | None = None, config: str = "train") -> Any:
    """Run ``configs/<config>.json`` of a shipped bundle, and return what its last step returns.

    For ``train`` and ``evaluate`` that is the ``Evaluation``. ``output_dir`` defaults to ``runs/<bundle>``.

    >>> run_bundle("cunet", {"dataset_dir": "my_dataset", "recipe": "compact"})  # doctest: +SKIP
    """
    from monai.bundle import ConfigWorkflow

    from monai_dbt.engines.workflows.config import user_error

    values = {"output_dir": Path("runs", bundle), **(overrides or {})}
    workflow = ConfigWorkflow(str(bundle_folder(bundle) / "configs" / f"{config}.json"), workflow_type=None, **values)
    try:
        workflow.initialize()
        return workflow.run()[-1]
    except RuntimeError as error:
        raise user_error(error) or error from None
