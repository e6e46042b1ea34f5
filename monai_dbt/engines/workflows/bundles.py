"""Runs the bundles that ship in the package."""

import sys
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

    For ``train`` and ``evaluate`` that is the ``Evaluation``, and for ``inference`` the ``Results``.

    Args:
        bundle: ``cunet`` or ``featureless``.
        overrides: entries of the config to replace. ``output_dir`` defaults to ``runs/<bundle>``. ``config_file`` names
            one overlay or a list of them. Modules beside an overlay or in the working directory can be imported.
        config: ``train``, ``evaluate`` or ``inference``.

    Examples:
        >>> overrides = {"model": "model", "dataset_dir": "cohort/images/sim0-00002.dcm"}
        >>> results = run_bundle("cunet", overrides, "inference")
        Cases: 1 ok. ...
    """
    from monai.bundle import ConfigParser, ConfigWorkflow
    from monai.utils import ensure_tuple

    from monai_dbt.engines.workflows.config import as_path, explained, user_error

    values = dict(overrides or {})
    overlays = [as_path(each) for each in ensure_tuple(values.pop("config_file", None) or ())]
    files = [str(each) for each in (bundle_folder(bundle) / "configs" / f"{config}.json", *overlays)]
    folders = {str(folder.resolve()) for folder in (Path(), *(each.parent for each in overlays))}
    sys.path += sorted(folders - set(sys.path))
    with explained("The config cannot be read."):
        if not any("output_dir" in ConfigParser.load_config_file(each) for each in overlays):
            values.setdefault("output_dir", Path("runs", bundle))
        workflow = ConfigWorkflow(files[0], workflow_type=None)
        workflow.parser.read_config(files)
        workflow.parser.update(values)
        workflow.initialize()
    try:
        return workflow.run()[-1]
    except RuntimeError as wrapped:
        # MONAI wraps whatever a step raises. The error itself says more, and keeps its own traceback and cause.
        cause = user_error(wrapped) or wrapped.__cause__ or wrapped
    raise cause
