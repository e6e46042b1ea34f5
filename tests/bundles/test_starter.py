"""The model that ships. These tests fetch its backbone from Hugging Face, once."""

import shutil

import pytest
import torch

from monai_dbt import io, load_detector
from monai_dbt.cli.main import main
from monai_dbt.data import simulate_cohort
from monai_dbt.detectors.store import models_folder, read_description, read_tensors, starter_folder
from monai_dbt.engines import make_recipe, run_bundle, stored_network
from monai_dbt.metrics import match_results
from tests.runs import ROOT, TINY

MODELS = starter_folder() / "models"


def test_it_holds_only_what_was_trained_and_is_of_its_recipe():
    description, recipe = read_description(MODELS), make_recipe("starter")
    assert (MODELS / "model.pt").stat().st_size < 5e6
    assert all(".adapter." in name for name in read_tensors(MODELS) if name.startswith("backbone.body."))
    assert all(description[part] == recipe.description()[part] for part in ("network", "preparation", "inference"))
    assert description["preparation"]["context_mm"] is None and description["threshold"]["per"] != "slice"


@pytest.mark.parametrize("name", ["inference.json", "evaluate.json", "logging.conf"])
def test_its_configs_are_those_of_cunet(name):
    ours, cunets = (ROOT / "bundles" / bundle / "configs" / name for bundle in ("starter", "cunet"))
    assert ours.read_text() == cunets.read_text()


def test_a_model_of_the_users_own_keeps_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter").mkdir()
    assert models_folder("starter", tmp_path) == MODELS
    shutil.copytree(ROOT / "tests/fixtures/v1/cunet/models", tmp_path / "starter" / "models")
    assert models_folder("starter", tmp_path).resolve() == tmp_path / "starter" / "models"


def test_offline_it_names_the_file_to_bring(tiny_cohort, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("MONAI_DBT_BACKBONE", raising=False)
    assert main(["predict", "starter", str(tiny_cohort), "--out", str(tmp_path / "out")]) != 0
    assert "model.safetensors" in (error := capsys.readouterr().err) and "MONAI_DBT_BACKBONE" in error


def test_it_finds_a_simulated_mass_and_says_that_it_is_untested(tmp_path_factory, tmp_path):
    dataset = simulate_cohort(tmp_path_factory.mktemp("unseen"), 1, seed=101)
    command = ["predict", "starter", dataset.cases["image"][0], "--out", str(tmp_path)]
    assert main([*command, "--report", "--write", "sr"]) == 0
    assert "on which it is untested" in (tmp_path / "report.html").read_text(encoding="utf-8")
    matches = match_results(dataset, io.read_results(tmp_path))
    assert len(matches.lesions) and matches.outcome[matches.scores.argmax()] == "hit"


@pytest.mark.parametrize("architecture", ["cunet", pytest.param("fcos", marks=pytest.mark.slow)])
def test_default_goes_on_from_it_and_stores_a_whole_model(tiny_cohort, tmp_path, monkeypatch, architecture):
    short = {"max_epochs": 1, "epoch_length": 1, "batch_size": 1, "learning_rate": 1e-12, "device": "cpu"}
    coarse = {"settings#step_mm": 10, "settings#flips": False, "settings#pixel_mm": 1.0, "settings#crop": 64}
    run_bundle(
        "cunet", {"dataset_dir": tiny_cohort, "output_dir": tmp_path, "architecture": architecture, **short, **coarse}
    )
    started_as = stored_network("starter").state_dict()
    monkeypatch.setenv("MONAI_DBT_BACKBONE", "absent")
    trained = load_detector(tmp_path, "cpu")
    assert trained.describe()["parent"]["model"] == "starter"
    for name, tensor in trained.networks[0].state_dict().items():
        if architecture == "cunet" or not name.startswith("head.regress"):
            torch.testing.assert_close(tensor, started_as[name])


def test_default_with_another_backbone_starts_without_it(tiny_cohort, tmp_path, capsys):
    run_bundle(
        "cunet", TINY | {"recipe": "default", "max_epochs": 1, "dataset_dir": tiny_cohort, "output_dir": tmp_path}
    )
    assert "parent" not in read_description(tmp_path / "models")
    assert "does not start from the starter" in "".join(capsys.readouterr())


def test_without_a_recipe_a_parent_keeps_its_preparation(tiny_run):
    parent = load_detector(tiny_run)
    assert (
        make_recipe(parent=parent).preparation
        == parent.preparation
        != make_recipe("default", parent=parent).preparation
    )
