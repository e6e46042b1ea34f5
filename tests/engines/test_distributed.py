"""Two real processes, started by torchrun and talking over gloo on loopback, against one."""

import os
import pickle
import socket
import sys

import pandas as pd
import pytest
import torch

from monai_dbt import io
from monai_dbt.detectors.store import read_tensors
from tests.engines.shared_work import everything
from tests.runs import run_process


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("processes")


@pytest.fixture(scope="module")
def alone(tiny_cohort, out):
    return everything(tiny_cohort, out / "alone")


@pytest.fixture(scope="module")
def pair(tiny_cohort, out):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}".split()
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    work = ["-m", "tests.engines.shared_work", str(tiny_cohort), str(out)]
    done = run_process([sys.executable, *torchrun, *work], env=os.environ | loopback)
    assert done.returncode == 0, done.stderr[-4000:]
    return [pickle.loads((out / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


@pytest.mark.parametrize("batch", ["one process has no lesion", "uneven lesions", "no lesions"])
def test_gradients_are_those_of_one_process(alone, pair, batch):
    assert max(each.abs().max() for each in alone[batch].values()) > 1e-4
    for process in pair:
        torch.testing.assert_close(process[batch], alone[batch], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("cases", "shares"), [("three cases", [2, 1]), ("one case", [1, 0])])
def test_validation_is_shared_and_gathered(alone, pair, cases, shares):
    score, marks, _ = alone[cases]
    assert len(marks) and [len(process[cases][2]) for process in pair] == shares
    for process in pair:
        assert process[cases][0] == score
        pd.testing.assert_frame_equal(process[cases][1], marks, atol=1e-4)


def test_prediction_is_shared_and_resumes(alone, pair, out):
    expected, everyone, _ = alone["prediction"]
    (_, first, first_again), (returned, second, second_again) = (process["prediction"] for process in pair)
    assert sorted(first + second) == sorted(everyone) and second
    assert first_again + second_again == ["absent"]
    for results in (returned, io.read_results(out / "results")):
        assert results.cases["status"].tolist() == ["failed", "ok", "ok", "ok", "ok"]
        pd.testing.assert_frame_equal(results.marks, expected.marks, atol=1e-4, check_dtype=False)


def test_a_mistake_seen_by_the_first_process_ends_both(alone, pair):
    assert "Choose another output folder" in alone["refusal"]
    assert [process["refusal"] for process in pair] == [alone["refusal"]] * 2


def test_the_bundle_with_its_overlay_trains_the_same_model(alone, pair, out):
    one, two = out / "alone/run", out / "run"
    torch.testing.assert_close(read_tensors(two / "models"), read_tensors(one / "models"), rtol=1e-4, atol=1e-6)
    assert io.read_results(two / "eval").cases.equals(io.read_results(one / "eval").cases)
    assert (two / "eval/report.html").exists()
