import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageColor

from monai_dbt import io, networks
from monai_dbt.core import Results
from monai_dbt.engines import make_recipe
from tests.runs import ROOT, TINY

PATIENTS = 40


@pytest.fixture(scope="module")
def study():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return runpy.run_path(str(ROOT / "benchmarks" / "accuracy_study.py"))


def recipe_of(study, row):
    changes = study["overrides"](row, 1500, 4)
    return make_recipe(changes.pop("recipe"), **{name.removeprefix("settings#"): v for name, v in changes.items()})


def test_every_row_tests_a_claim_and_takes_the_same_fixed_steps(study):
    assert {row for pairs in study["CLAIMS"].values() for pair in pairs for row in pair} == set(study["ROWS"])
    recipes = [recipe_of(study, row) for row in study["ROWS"]]
    assert {(each.max_epochs * each.epoch_length, each.patience) for each in recipes} == {(1500, None)}
    assert len({each.model_dump_json() for each in recipes}) == len(recipes)


def test_the_papers_way_has_the_papers_training(study):
    ours, paper = recipe_of(study, "resnet_papers_way"), make_recipe("paper")
    differing = {name for name, value in ours if value != getattr(paper, name)}
    length = {"warmup_steps", "epoch_length", "max_epochs", "val_interval", "patience"}
    assert differing == {"name", "network", "preparation"} | length
    assert ours.network.group_norm and ours.network.backbone.startswith("resnet")


def test_verdicts_overlap_and_picture_follow_the_marks(study, tmp_path):
    names, box = [f"p{i}" for i in range(PATIENTS)], {"x": 10, "y": 10, "width": 20, "height": 20, "slice": 0}
    Image.fromarray(np.arange(64 * 64).reshape(64, 64).astype(np.uint8)).save(tmp_path / "image.png")
    pd.DataFrame({"case": names, "image": "image.png", "pixel_mm": 1}).to_csv(tmp_path / "cases.csv", index=False)
    pd.DataFrame({"case": names, **box}).to_csv(tmp_path / "lesions.csv", index=False)

    def runs(found, width):
        marks = pd.DataFrame({"case": names[:found], **box, "width": width, "z": 0, "depth": 1, "score": 0.9})
        return [Results(marks, pd.DataFrame({"case": names, "status": "ok", "slices": 1}))] * 3

    results = {"fcos": runs(20, 10), "fcos_cafpn_no_positions": runs(4, 10), "fcos_cafpn": runs(36, 20)}
    results["fcos_cafpn_bdpm"] = runs(37, 20)
    study["report"](tmp_path, results, ["ca-fpn", "bdpm"], tmp_path / "out", rule="centre", fps=(1,), bootstrap=300)
    rows = [line.split(" | ") for line in (tmp_path / "out" / "claims.md").read_text().splitlines()[2:]]
    assert [(row[3][:4], row[5], row[6][:5]) for row in rows] == [
        ("-0.4", "does not hold", "+0.00"),
        ("+0.4", "holds", "+0.50"),
        ("+0.0", "undecided", "+0.00"),
    ]
    sheet = Image.open(tmp_path / "out" / "side-by-side.png")
    colours = {colour for _, colour in sheet.getcolors(2**20)}
    assert sheet.size == (4 * 480, 480)
    assert {ImageColor.getrgb(study[name]) for name in ("LESION_COLOUR", "HIT_COLOUR")} <= colours


def test_rows_share_a_frozen_backbone_without_changing_each_other(study, tiny_cohort, tmp_path, monkeypatch):
    passes, forward = [], networks.Backbone.forward
    monkeypatch.setattr(networks.Backbone, "forward", lambda *given: passes.append(1) or forward(*given))

    def marks(folder, *rows):
        small = TINY | {"max_epochs": 1, "dataset_dir": tiny_cohort, "cache_dir": tmp_path / "cache"}
        shared = small | {"seed": 0, "fold": None, "settings#step_mm": 10.0, "settings#min_score": 0.001}
        runs = [study["overrides"](row, 3, 2, True) | shared | {"output_dir": tmp_path / folder / row} for row in rows]
        passes.clear()
        torch.manual_seed(0)
        study["train_all"](runs, frozen=True, jobs=1)
        return io.read_results(tmp_path / folder / rows[-1] / "eval").marks, len(passes)

    (alone, once), (second, together) = marks("alone", "cunet"), marks("together", "gfl", "cunet")
    assert len(alone) and together == once > 3
    pd.testing.assert_frame_equal(second, alone)
    assert marks("together", "gfl", "cunet")[1] == 0  # Finished runs are not made again.


@pytest.mark.slow
def test_the_study_runs_from_its_command_line(study, tmp_path, monkeypatch):
    real, small = study["overrides"], {name: value for name, value in TINY.items() if name != "max_epochs"}
    names = study["main"].__globals__
    monkeypatch.setitem(names, "overrides", lambda *row: real(*row) | small | {"settings#crop": "none"})
    monkeypatch.setitem(names, "HARD", {"cases": 4, "settings": "tiny", "pixel_mm": 1.0})
    monkeypatch.setitem(study["CLAIMS"], "additions", [("resnet_papers_way", "cascade_rcnn")])
    monkeypatch.setattr("sys.argv", ["study", str(tmp_path), "--only", "additions", "--seeds", "2", "--steps", "3"])
    study["main"]()
    assert "| undecided |" in (tmp_path / "claims.md").read_text() and (tmp_path / "side-by-side.png").exists()
