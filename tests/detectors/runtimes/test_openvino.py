import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from monai_dbt import InputError, engines, io, load_detector, read_volume
from monai_dbt.cli.main import main
from monai_dbt.core import Case, Volume
from monai_dbt.detectors.runtimes import choosing
from monai_dbt.detectors.slicewise.plan import plan_passes
from monai_dbt.detectors.store import write_model
from tests.runs import run_process

pytestmark = pytest.mark.skipif(not choosing.util.find_spec("openvino"), reason="OpenVINO is not installed")

SPY = """
import sys
from monai_dbt.cli.main import main
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "os.fork"):
        attempts.append(event)
        raise OSError(event)
sys.addaudithook(refuse)
status = main(sys.argv[1:])
print(status, attempts, [name for name in ("openvino", "openvino_telemetry", "timm", "monai") if sys.modules.get(name)])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model wide enough for Winograd's convolutions, a dataset of two sizes, and a cache of this module's own."""
    folder = tmp_path_factory.mktemp("openvino")
    recipe = engines.make_recipe("paper", backbone="test_resnet", channels=128, tower_depth=1, size=(96, 96))
    network = engines.initial_network(recipe, "random")
    with torch.no_grad():
        for parameter in network.parameters():  # Some start at zero, which would hide their layers.
            parameter += 0.02 * torch.randn_like(parameter)
    write_model(folder / "model/models", recipe.description(), network.state_dict())
    (folder / "data").mkdir()
    for name, shape in {"tall": (9, 96, 50), "wide": (3, 30, 96)}.items():
        np.save(folder / f"data/{name}.npy", np.random.default_rng(0).random(shape[1:]) + np.zeros(shape))
    (folder / "data/cases.csv").write_text("case,image\ntall,tall.npy\nwide,wide.npy\n")
    (folder / "data/lesions.csv").write_text("case,x,y,width,height,slice\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        yield folder


def spied_on(folder, *options):
    arguments = ["predict", folder / "model", folder / "data", "--out", folder / "out", "--device", "cpu", *options]
    done = run_process([sys.executable, "-c", SPY, *map(str, arguments)])
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def first_use(folder):
    return spied_on(folder, "--runtime", "openvino")


@pytest.fixture
def conversions(folder, first_use, tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each conversion. The conversion itself is the one already made."""
    model, calls = load_detector(folder / "model", "cpu").runtimes[0]._converted, []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("monai_dbt.detectors.runtimes.openvino.convert", lambda *_: calls.append(1) or model)
    return calls


def test_converting_and_predicting_open_no_connection_and_load_no_telemetry(first_use):
    assert first_use == "0 [] ['openvino', 'timm']"


def test_a_converted_model_needs_neither_timm_nor_monai(folder, first_use):
    assert spied_on(folder) == "0 [] ['openvino']"
    assert sorted(path.name for path in (folder / "model").rglob("*.*")) == ["model.json", "model.pt"]


def test_the_marks_are_those_of_eager_float32(folder, first_use):
    eager, converted = (load_detector(folder / "model", "cpu", runtime=name) for name in ("eager", "openvino"))
    for case in io.read_dataset(folder / "data"):
        expected, found = (each.predict(case).drop(columns="slice") for each in (eager, converted))  # Slices are alike.
        assert len(expected)
        pd.testing.assert_frame_equal(found, expected, atol=1e-2, rtol=0)
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-4)


def test_each_look_gets_its_own_output(folder, first_use, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    eager, converted = (load_detector(folder / "model", "cpu", runtime=name) for name in ("eager", "openvino"))

    noise = Volume(np.random.default_rng(1).random((17, 96, 30)))
    volume, passes = eager.prepare(Case("noise", noise)), plan_passes(17, 1, flips=True)
    found, expected = (each.runtimes[0].run(volume, passes)[..., 4] for each in (converted, eager))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_only_enough_work_converts_and_only_once(folder, conversions, tmp_path, monkeypatch):
    cases = list(io.read_dataset(folder / "data"))
    monkeypatch.setattr(choosing, "WORTH_CONVERTING", 2 * 9 * 96 * 64)
    load_detector(folder / "model", "cpu").predict(cases[0])
    assert not conversions
    for _ in range(2):
        assert engines.predict_cases(load_detector(folder / "model", "cpu"), cases, tmp_path / "out").failed.empty
    assert len(conversions) == 1


def test_a_light_network_stays_in_pytorch(folder, tiny_run, conversions, monkeypatch):
    monkeypatch.setattr(choosing, "WORTH_CONVERTING", 0)
    load_detector(tiny_run, "cpu").predict(read_volume(folder / "data/wide.npy", pixel_mm=1))
    assert not conversions


def test_a_damaged_entry_is_made_again(folder, conversions, tmp_path):
    load_detector(folder / "model", "cpu", runtime="openvino")
    (weights,) = tmp_path.rglob("*.bin")
    weights.write_bytes(bytes(weights.stat().st_size))
    for _ in range(2):
        load_detector(folder / "model", "cpu", runtime="openvino")
    assert len(conversions) == 2


def test_other_weights_get_another_entry_and_old_ones_go(folder, conversions, tmp_path, monkeypatch):
    monkeypatch.setattr(choosing, "MOST_KEPT", 1)
    network = load_detector(folder / "model", "cpu", runtime="openvino").networks[0]
    network.head.scales.data += 1
    write_model(tmp_path / "other", json.loads((folder / "model/models/model.json").read_text()), network.state_dict())
    load_detector(tmp_path / "other", "cpu", runtime="openvino")
    assert len(conversions) == 2 and len(list(tmp_path.rglob("*.bin"))) == 1


def test_a_cache_that_cannot_be_written_is_no_obstacle(folder, conversions, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert len(load_detector(folder / "model", "cpu", runtime="openvino").predict(folder / "data/wide.npy"))


def test_a_network_whose_steps_depend_on_its_input_stays_in_pytorch(folder, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(choosing, "WORTH_CONVERTING", 0)
    detector = load_detector(folder / "model", "cpu")
    expected = load_detector(folder / "model", "cpu", runtime="eager").predict(folder / "data/wide.npy")
    detector.networks[0].backbone.register_forward_pre_hook(lambda _, x: x[0] * 2 if x[0].shape[2] > 900 else None)
    pd.testing.assert_frame_equal(detector.predict(folder / "data/wide.npy"), expected)
    assert "It runs in PyTorch" in caplog.text


def test_fast_is_recorded_and_a_stored_calibration_is_passed_over(folder, first_use, tmp_path):
    model = shutil.copytree(folder / "model", tmp_path / "model")
    description = json.loads((model / "models/model.json").read_text())
    (model / "models/model.json").write_text(
        json.dumps(description | {"calibration": {"cases": 1, "limits": {"a": 1}}})
    )
    assert main(["predict", str(model), str(folder / "data"), "--fast", "--out", str(tmp_path / "out")]) == 0
    about = io.read_results(tmp_path / "out").about
    assert about["fast"] and "approximates" in about["notes"][0]
    assert "fast" not in load_detector(model, "cpu").describe()


def test_without_the_extra_a_network_runs_in_pytorch(folder, first_use, monkeypatch):
    monkeypatch.setattr(choosing.util, "find_spec", lambda _: None)
    monkeypatch.setattr(choosing, "WORTH_CONVERTING", 0)
    assert len((detector := load_detector(folder / "model", "cpu")).predict(folder / "data/wide.npy"))
    assert detector.runtimes[0]._converted is None
    with pytest.raises(InputError, match='needs the extra "openvino"'):
        load_detector(folder / "model", "cpu", runtime="openvino")


@pytest.mark.parametrize(("options", "message"), [({"runtime": "opnvino"}, "openvino"), ({"fast": "false"}, "True or")])
def test_wrong_options_are_named(folder, options, message):
    with pytest.raises(InputError, match=message):
        load_detector(folder / "model", "cpu", **options)
