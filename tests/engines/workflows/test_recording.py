"""A user's own networks, losses and transforms: trained, stored and loaded again."""

import json
import shutil
import sys

import pytest
import torch

from monai_dbt import InputError, io, load_detector
from monai_dbt.cli.main import main
from monai_dbt.detectors.slicewise.plan import SlicePass, network_input
from monai_dbt.engines import pack_bundle, run_bundle
from tests.runs import TINY, options, run_process

MINE = """
import random
import torch
from ignite.engine import Events
from monai.transforms import Compose, Randomizable
from torch import nn
from monai_dbt import losses, networks
from mine_parts.scale import GAIN

class Neck(nn.Module):
    def __init__(self, in_channels, channels, kernel=1):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(each, channels, kernel, padding="same") for each in in_channels)
    def forward(self, features):
        return [GAIN * layer(each) for layer, each in zip(self.layers, features)]

class Backbone(nn.Module):
    channels = [4, 4, 4]
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(3, 4, stride, stride) for stride in (8, 16, 32))
    def forward(self, images):
        return [layer(images) for layer in self.layers]

class Head(networks.DenseHead):
    def __init__(self, channels):
        super().__init__(channels, networks.PointBoundary(), depth=1)

class Whole(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, width, 8, 8), nn.Conv2d(width, 6, 1))
    def forward(self, images):
        maps = self.layers(images)
        flat = maps.flatten(2)
        grid = losses.pyramid_locations([maps], [8])
        return losses.DenseOutput(grid, flat[:, 0], flat[:, 1], 8 * flat[:, 2:].transpose(1, 2).exp())

class Rigid(Whole):
    def forward(self, images):
        return super().forward(images + torch.zeros(64, 64))

def unrepeatable():
    return Whole(random.randrange(4, 4000))

class Loss(losses.CUNetLoss):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))
    def forward(self, output, boxes, labels, density):
        terms = super().forward(output, boxes, labels, density)
        terms["calm"] = 0.5 * self.weight * output.class_logits.sigmoid().mean()
        return terms

def double(sample):
    return {**sample, "image": 2 * sample["image"]}

def mirror(sample):
    return {**sample, "image": sample["image"].flip(-1)}

class RandMirror(Randomizable):
    def __call__(self, sample):
        return mirror(sample) if self.R.random() < 0.5 else sample

class Pipeline(Compose):
    pass

def pretrained(path=None):
    network = Whole(4)
    if path:
        network.load_state_dict(torch.load(path))
    return network

def tied(path):
    open(path).close()
    return Whole(4)

class Spy:
    rates = []
    def attach(self, engine):
        engine.add_event_handler(Events.ITERATION_STARTED, self.note)
    def note(self, engine):
        self.rates.append(engine.optimizer.param_groups[0]["lr"])

def jitter(sample):
    return {**sample, "image": sample["image"] + random.random()}
"""
NECK = {"network_def#neck": {"_target_": "mine.Neck", "_mode_": "callable", "kernel": 3}}
LAST = "train#preprocessing#transforms#5"


@pytest.fixture
def train(tiny_cohort, tmp_path, monkeypatch):
    code = tmp_path / "code"
    (code / "mine_parts").mkdir(parents=True)
    (code / "mine.py").write_text(MINE)
    (code / "mine_parts" / "scale.py").write_text("GAIN = 1.0\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(overlay):
        (code / "overlay.json").write_text(json.dumps(overlay))
        given = {"dataset_dir": tiny_cohort, "output_dir": tmp_path / "out", "config_file": code / "overlay.json"}
        return run_bundle("cunet", {**TINY, "max_epochs": 1, **given})

    yield run
    for name in ("mine", "mine_parts", "mine_parts.scale"):
        sys.modules.pop(name, None)


def scored_name(run):
    return json.loads((run / "eval" / "metrics.json").read_text())["about"]["model"]


def test_an_own_neck_trains_packs_and_predicts_where_its_code_is_not(train, tiny_cohort, tmp_path, capsys):
    train(NECK)
    assert scored_name(tmp_path / "out") == "cunet (lcnet_035), neck mine.Neck"
    packed, expected = pack_bundle(tmp_path / "out", tmp_path / "mine.zip"), io.read_results(tmp_path / "out" / "eval")
    shutil.rmtree(tmp_path / "code")
    command = ["predict", str(packed), str(tiny_cohort), "--split", "test", "--out", str(tmp_path / "results")]
    assert main(command) == 2 and "--trust-code" in capsys.readouterr().err
    done = run_process([sys.executable, "-m", "monai_dbt", *command, "--trust-code"])
    assert done.returncode == 0, done.stderr
    assert io.read_results(tmp_path / "results").marks["score"].tolist() == pytest.approx(
        expected.marks["score"].tolist()
    )


def test_the_same_code_resumes_and_an_edit_to_what_it_imports_does_not(train, tmp_path):
    train(NECK)
    first = load_detector(shutil.copytree(tmp_path / "out" / "models", tmp_path / "first"), trust_code=True)
    train(NECK)
    assert not (tmp_path / "out" / "earlier").exists()
    (tmp_path / "code" / "mine_parts" / "scale.py").write_text("GAIN = 3.0\n")
    train(NECK)
    second = load_detector(tmp_path / "out", trust_code=True)
    assert (tmp_path / "out" / "earlier").exists() and sys.modules["mine"].GAIN == 3
    assert [each.networks[0].neck.forward.__globals__["GAIN"] for each in (first, second)] == [1, 3]


@pytest.mark.parametrize(
    ("overlay", "name"),
    [
        ({"network_def": {"_target_": "mine.Whole", "width": 12}}, "mine.Whole"),
        (
            {
                "network_def#backbone": {"_target_": "mine.Backbone"},
                "network_def#head": "$mine.Head",
                "imports": ["$import monai_dbt", "$import mine"],
            },
            "cunet (mine.Backbone), head mine.Head",
        ),
    ],
)
def test_other_parts_and_whole_networks_need_trust(train, tiny_cohort, tmp_path, overlay, name):
    train(overlay)
    assert scored_name(tmp_path / "out") == name
    with pytest.raises(InputError, match="trust_code"):
        load_detector(tmp_path / "out")
    assert len(load_detector(tmp_path / "out", trust_code=True).predict(next(iter(io.read_dataset(tiny_cohort)))))


def test_own_handlers_a_compose_of_ones_own_and_transforms_of_targets_change_nothing_else(train, tmp_path):
    steps = [{"_target_": f"monai_dbt.transforms.{name}d"} for name in ("DensityMap", "NormaliseBreast")]
    steps.append({"_target_": "Lambdad", "keys": "density", "func": "$lambda each: each**2"})
    train(
        {
            "train#handlers": [{"_target_": "mine.Spy"}],
            "train#preprocessing": {"_target_": "mine.Pipeline", "transforms": steps},
        }
    )
    assert len(set(sys.modules["mine"].Spy.rates)) == 3
    assert json.loads((tmp_path / "out" / "models" / "model.json").read_text())["preprocessing"] == steps[1:2]


def test_a_file_of_starting_weights_stays_out_of_the_model(train, tmp_path):
    weights = {"layers.0": (4, 3, 8, 8), "layers.1": (6, 4, 1, 1)}
    state = {f"{name}.weight": torch.zeros(shape) for name, shape in weights.items()}
    torch.save(
        state | {f"{name}.bias": torch.zeros(shape[0]) for name, shape in weights.items()}, tmp_path / "start.pt"
    )
    train({"network_def": {"_target_": "mine.pretrained", "path": str(tmp_path / "start.pt")}})
    (tmp_path / "start.pt").unlink()
    assert "start.pt" not in (tmp_path / "out" / "models" / "model.json").read_text()
    assert load_detector(tmp_path / "out", trust_code=True).describe()["model"] == "mine.pretrained"


def test_an_import_of_own_code_inside_a_function_is_refused(train, tmp_path):
    (tmp_path / "code" / "mine.py").write_text(MINE + "\ndef late():\n    from mine_parts import scale\n")
    with pytest.raises(InputError, match="inside a function"):
        train(NECK)


def test_an_own_loss_is_called_and_its_model_runs_no_code(train, tiny_cohort, tmp_path):
    seen = []
    train({})
    plain = torch.load(tmp_path / "out" / "models" / "model.pt")
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, terms: seen.append(terms) if type(module).__name__ == "Loss" else None
    )
    overlay = tmp_path / "code" / "loss.json"
    overlay.write_text(json.dumps({"loss": {"_target_": "mine.Loss"}}))
    given = TINY | {"max_epochs": 1, "dataset_dir": tiny_cohort, "output_dir": tmp_path / "out", "config_file": overlay}
    with hook:
        assert main(["train", *options(given)]) == 0
    assert len(seen) >= 3 and all("calm" in terms for terms in seen)
    assert load_detector(tmp_path / "out").describe()["model"] == "cunet (lcnet_035), loss mine.Loss"
    assert torch.load(tmp_path / "out" / "models" / "model.pt").keys() == plain.keys()


@pytest.mark.parametrize(
    ("step", "trust"),
    [
        ({"_target_": "ScaleIntensityd", "keys": "image", "minv": None, "maxv": None, "factor": 1}, False),
        ({"_target_": "mine.double", "_mode_": "callable"}, True),
    ],
)
def test_prediction_repeats_the_transforms_of_training(train, tiny_cohort, tiny_run, tmp_path, step, trust):
    train({LAST: step})
    case = next(iter(io.read_dataset(tiny_cohort)))
    own, plain = (
        network_input(load_detector(run, trust_code=trust).prepare(case), [SlicePass(5)])
        for run in (tmp_path / "out", tiny_run)
    )
    torch.testing.assert_close(own, 2 * plain)
    if trust:
        with pytest.raises(InputError, match="mine.double"):
            load_detector(tmp_path / "out")


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"network_def": {"_target_": "mine.Rigid", "width": 4}}, r"trial batch.*mine.py, line \d+"),
        ({"network_def": {"_target_": "mine.unrepeatable"}}, "could not be built again"),
        (
            {"network_def": {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 9, "kernel_size": 1}},
            "DenseOutput",
        ),
        ({"network_def": {"_target_": "mine.Whole", "widht": 4}}, "unexpected keyword argument 'widht'"),
        ({"network_def": "$mine.Whole(4)", "imports": ["$import monai_dbt", "$import mine"]}, "cannot be stored"),
        ({LAST: "$lambda sample: sample"}, "cannot be stored"),
        ({LAST: {"_target_": "mine.jitter", "_mode_": "callable"}}, "is random"),
        ({LAST: {"_target_": "Flipd", "keys": "image", "spatial_axis": 0}}, "moves the image"),
        ({LAST: {"_target_": "RandFlipd", "keys": "image"}}, "but not its boxes"),
        ({LAST: {"_target_": "mine.RandMirror"}}, "but not its boxes"),
        ({LAST: {"_target_": "mine.mirror", "_mode_": "callable"}}, "in every sample"),
        ({LAST: {"_target_": "RandShiftIntensityd", "keys": "imag", "offsets": 1}}, "trial sample.*imag"),
        ({"train#dataset#transform": None}, "change that entry"),
        ({"network": {"_target_": "mine.Whole", "width": 4}}, "and not network"),
        ({"network_def": {"_target_": "mine.tied", "path": __file__}}, "this machine's files"),
        ({"los": 1}, "Did you mean 'loss'"),
        ({"dataset": "elsewhere"}, "Did you mean 'dataset_dir'"),
        ({"train#handler": []}, "Did you mean 'train#handlers'"),
        ({"architecture": "retinanet", "loss": {"_target_": "mine.Loss"}}, "computes its own loss"),
    ],
)
def test_what_cannot_run_or_be_stored_is_refused_before_any_work(train, tmp_path, overlay, message):
    with pytest.raises(InputError, match=message):
        train(overlay)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"network_def": {"_target_": "pathlib.Path.touch", "self": {"_target_": "pathlib.Path"}}},
        {"preprocessing": [{"_target_": "monai.transforms.SaveImaged", "keys": "image"}]},
        {"preprocessing": [{"_target_": "monai_dbt.transforms.NormaliseBreastd", "keys": {"_target_": "os.getcwd"}}]},
        {"code": {"monai.py": "raise SystemExit"}},
    ],
)
def test_no_model_file_runs_anything_without_trust(tiny_run, tmp_path, change):
    folder = shutil.copytree(tiny_run / "models", tmp_path / "models")
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | change))
    with pytest.raises(InputError, match="trust_code"):
        load_detector(folder)
