import os
import sys
from pathlib import Path

import absl.logging
import pytest

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tests expect float32. benchmarks/gpu.py checks a GPU.
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# TensorBoard's logger would close the stream that pytest captures, when a bundle first sets logging up.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps converted models out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images, tables and known answers. Tests that need it skip without it."""
    folder = os.environ.get("MONAI_DBT_TEST_DATA")
    if not folder:
        pytest.skip("MONAI_DBT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_cohort(tmp_path_factory):
    """The folder of eight small simulated cases with projections. Do not change it."""
    from monai_dbt.data import simulate_cohort

    folder = tmp_path_factory.mktemp("simulated") / "cohort"
    simulate_cohort(folder, 8, pixel_mm=0.8, projections=True, settings="tiny")
    return folder


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, tiny_cohort):
    """The output folder of a few steps of training on ``tiny_cohort``. Do not change it."""
    from monai_dbt.engines import run_bundle
    from tests.runs import TINY

    folder = tmp_path_factory.mktemp("trained") / "run"
    run_bundle("cunet", {**TINY, "dataset_dir": tiny_cohort, "output_dir": folder})
    return folder


@pytest.fixture(scope="session")
def tiny_featureless(tmp_path_factory, tiny_cohort):
    """The output folder of the featureless bundle on ``tiny_cohort``. Do not change it."""
    from monai_dbt.engines import run_bundle

    folder = tmp_path_factory.mktemp("featureless") / "run"
    run_bundle("featureless", {"dataset_dir": tiny_cohort, "output_dir": folder})
    return folder
