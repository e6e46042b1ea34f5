"""The package as users get it, away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.runs import ROOT, TINY, options, run_process


def test_help_imports_no_torch():
    code = "import sys, monai_dbt.cli.main as m; m.build_parser().format_help(); print('torch' in sys.modules)"
    assert run_process([sys.executable, "-c", code]).stdout.strip() == "False"


def test_scoring_imports_no_torch(tiny_cohort, tiny_run, tmp_path):
    code = "import sys, monai_dbt.cli.main as m; print(m.main(sys.argv[1:]), 'torch' in sys.modules)"
    done = run_process([sys.executable, "-c", code, "evaluate", tiny_cohort, tiny_run / "eval", "--out", tmp_path])
    assert done.stdout.splitlines()[-1] == "0 False"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(tmp_path, source):
    pip, package = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, package], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", package], check=True)
    overrides = {**TINY, "demonstration": {"cases": 4, "settings": "tiny", "pixel_mm": 1.0}}
    command = [tmp_path / "site" / "bin" / "monai-dbt", "train", *options(overrides)]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert str(tmp_path / "site" / "monai_dbt" / "bundles") in done.stdout + done.stderr
    assert (tmp_path / "runs" / "cunet" / "eval" / "report.html").exists()
