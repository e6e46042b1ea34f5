"""Kills, a full disk, a read-only folder and a second run. Nothing finished is lost, nothing partial reads as whole."""

import multiprocessing
import os
import random
import resource
import shutil
import sys
import time

import pandas as pd
import pytest

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.core.files import lock_folder
from monai_dbt.data import Preparation, VolumeCache
from tests.runs import TINY, options

# Children fork from a server that has done the imports, so a kill lands in the work and not in start-up.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["torch.utils.tensorboard", "torch._dynamo", "matplotlib.figure", "monai_dbt.engines.workflows.train", "pytest"]
)


def command(*words):
    sys.exit(main(list(map(str, words))))


def train(cohort, _, out):
    command("train", *options({**TINY, "max_epochs": 4, "dataset_dir": cohort, "output_dir": out}))


def predict(cohort, model, out):
    command("predict", model, cohort, "--out", out)


def fill_cache(cohort, _, out):
    try:
        VolumeCache(out, Preparation(pixel_mm=0.2)).fill(io.read_dataset(cohort))
    except OSError:
        sys.exit(2)


def product(job, out):
    """What a job leaves, in a form to compare."""
    if job is fill_cache:
        return {path.name: path.read_bytes() for path in out.glob("[!.]*")}
    results = io.read_results(out / "eval" if job is train else out)
    marks = pd.concat([results.cases, results.marks]).round(3).to_csv()
    return (marks, (out / "models" / "model.pt").read_bytes()) if job is train else marks


def limited(largest_file, job, *arguments):
    """Writing past this size fails as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115, PTH123
    job(*arguments)


def without_root(job, *arguments):
    if os.geteuid() == 0:  # Root ignores permissions. Give up only that right, so that all else stays readable.
        import ctypes

        header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        ctypes.CDLL(None).capget(header, sets)
        sets[0] &= ~2  # CAP_DAC_OVERRIDE
        ctypes.CDLL(None).capset(header, sets)
    job(*arguments)


def run(job, *arguments, kill_after=None):
    process = CONTEXT.Process(target=job, args=arguments)
    process.start()
    started = time.monotonic()
    process.join(kill_after or 600)
    process.kill()
    process.join()
    return process.exitcode, time.monotonic() - started


@pytest.fixture(scope="module", params=[train, fill_cache, predict], ids=lambda job: job.__name__)
def unbroken(request, tiny_cohort, tiny_run, tmp_path_factory):
    """A job, its inputs, what it leaves when nothing goes wrong, and how long that takes."""
    job, inputs, out = request.param, (tiny_cohort, tiny_run), tmp_path_factory.mktemp("unbroken") / "out"
    status, seconds = run(job, *inputs, out)
    assert status == 0
    return job, inputs, product(job, out), seconds


@pytest.mark.parametrize("kills", [1, pytest.param(17, marks=pytest.mark.slow)])
def test_after_kills_the_same_command_gives_the_unbroken_result(unbroken, tmp_path, kills):
    (job, inputs, expected, seconds), rng, out = unbroken, random.Random(kills), tmp_path / "out"
    while kills:
        shutil.rmtree(out, ignore_errors=True)
        for _ in range(min(kills, 3)):
            status, _ = run(job, *inputs, out, kill_after=rng.uniform(0.05, 0.95) * seconds)
            kills -= status != 0  # A job that finished first was not killed.
            if job is fill_cache:
                assert product(job, out).items() <= expected.items()
            else:
                try:
                    assert product(job, out) == expected
                except InputError as error:
                    assert "not a results folder" in str(error)
        assert run(job, *inputs, out)[0] == 0
        assert product(job, out) == expected and not (out / "earlier").exists()


def test_a_full_disk_is_an_error_and_the_job_goes_on_once_there_is_room(unbroken, tmp_path):
    job, inputs, expected, _ = unbroken
    assert run(limited, 1500, job, *inputs, tmp_path / "out")[0] == 2
    assert not list(tmp_path.rglob(".partial-*")) and not list(tmp_path.rglob("model.pt"))
    assert run(job, *inputs, tmp_path / "out")[0] == 0 and product(job, tmp_path / "out") == expected


def test_a_read_only_folder_is_an_error(unbroken, tmp_path):
    job, inputs, *_ = unbroken
    (tmp_path / "out").mkdir(mode=0o555)
    assert run(without_root, job, *inputs, tmp_path / "out")[0] == 2 and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("job", [train, predict])
def test_a_second_run_on_a_folder_is_refused_and_changes_nothing(job, tiny_cohort, tiny_run, tmp_path):
    shutil.copytree(tiny_run / "models", tmp_path / "models")
    with lock_folder(tmp_path):
        assert run(job, tiny_cohort, tiny_run, tmp_path)[0] == 2
        assert {path.name for path in tmp_path.iterdir()} == {".lock", "models"}
