import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from ignite.engine import Engine, Events
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_dbt import InputError, io, load_detector, read_volume
from monai_dbt.cli.main import main
from monai_dbt.core.results import cautions
from monai_dbt.engines import (
    ModelSelection,
    make_optimizer,
    make_recipe,
    make_scheduler,
    pack_bundle,
    predict_cases,
    run_bundle,
    stored_network,
)
from monai_dbt.engines.handlers import ResumeHandler
from monai_dbt.engines.workflows.run import lineage
from monai_dbt.metrics import evaluate
from tests.runs import TINY, options


@pytest.fixture
def train(tiny_cohort, tmp_path):
    def run(**overrides):
        return run_bundle("cunet", {**TINY, "dataset_dir": tiny_cohort, "output_dir": tmp_path / "out", **overrides})

    return run


def weights(run):
    return (run / "models" / "model.pt").read_bytes()


def test_a_run_leaves_a_model_scores_and_curves(tiny_run, tiny_cohort):
    cases = pd.read_csv(tiny_cohort / "cases.csv")
    assert set(pd.read_csv(tiny_run / "eval" / "cases.csv")["case"]) == set(cases.loc[cases["split"] == "test", "case"])
    assert list(json.loads((tiny_run / "eval" / "metrics.json").read_text())["sensitivity"]) == ["1", "2", "3", "4"]
    assert "Recipe compact" in (tiny_run / "eval" / "report.html").read_text()
    assert (pd.read_csv(tiny_run / "eval" / "marks.csv")[["top_sd", "left_sd", "bottom_sd", "right_sd"]] > 0).all(
        axis=None
    )
    assert 0 < load_detector(tiny_run).describe()["threshold"]["score"] < 1
    tags = EventAccumulator(str(tiny_run / "work" / "run" / "tensorboard")).Reload().Tags()
    assert "validation/mean_sensitivity" in tags["scalars"] and tags["images"] == ["training/batch"]


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(train, tiny_run, tmp_path, monkeypatch):
    save = ResumeHandler._save

    def stop_before_the_second_save(self, engine):
        if engine.state.epoch == 2:
            raise KeyboardInterrupt
        save(self, engine)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(ResumeHandler, "_save", stop_before_the_second_save)
        train()
    assert not (tmp_path / "out" / "models").exists()
    train()
    assert weights(tmp_path / "out") == weights(tiny_run) and not (tmp_path / "out" / "earlier").exists()


def test_the_same_settings_train_no_further_and_others_move_the_run_aside(train, tiny_run, tmp_path):
    out = shutil.copytree(tiny_run, tmp_path / "out")
    train()
    assert weights(out) == weights(tiny_run) and not (out / "earlier").exists()
    train(**{"train#preprocessing#transforms#1#prob": 0.1})
    (earlier,) = (out / "earlier").iterdir()
    assert weights(earlier) == weights(tiny_run) != weights(out) and (earlier / "eval" / "report.html").exists()


def test_the_papers_recipe_trains_through_the_command(tiny_cohort, tmp_path):
    small = {name: value for name, value in TINY.items() if name not in ("settings#crop", "settings#pixel_mm")}
    given = small | {"recipe": "paper", "settings#size": "96,64", "dataset_dir": tiny_cohort, "output_dir": tmp_path}
    assert main(["train", *options(given)]) == 0
    model = json.loads((tmp_path / "models" / "model.json").read_text())
    assert model["inference"]["merge"] == "runs" and model["preparation"]["size"] == [96, 64]


def test_init_from_starts_with_a_models_weights(train, tiny_run, tmp_path):
    train(init_from=tiny_run, learning_rate=1e-12, max_epochs=1, seed=5)
    torch.testing.assert_close(*(stored_network(run).head.classify.weight for run in (tiny_run, tmp_path / "out")))
    assert make_recipe("paper", parent=load_detector(tiny_run)).network == stored_network(tiny_run).spec
    with pytest.raises(InputError, match="another network"):
        train(init_from=tiny_run, architecture="fcos")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dataset_dri": "x"}, "Did you mean 'dataset_dir'"),
        ({"dataset_dir": "no_such_folder"}, "no_such_folder"),
        ({"dataset_dir": 2024}, "2024"),
        ({"recipe": "compcat"}, "Did you mean 'compact'"),
        ({"architecture": "yolo"}, "Unknown architecture 'yolo'"),
        ({"settings#zom": 2}, "Did you mean 'zoom'"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"seed": "x"}, "seed"),
        ({"fold": 1}, "fold"),
        ({"device": "gpu"}, "Unknown device"),
        ({"weights": "absent.pt"}, "absent.pt"),
        ({"init_from": "absent"}, "absent does not exist"),
        ({"loss#densty": 1}, "Did you mean 'density'"),
        ({"loss": {"_target_": "no.such.Loss"}}, "'loss' cannot be built.*no.such.Loss"),
        ({"train#preprocessing#transforms#1#porb": 1}, "unexpected keyword argument 'porb'"),
        ({"train#preprocessing#transforms#9#prob": 1}, "config cannot be read"),
        ({"config_file": "absent.json"}, "absent.json"),
    ],
)
def test_a_wrong_override_leaves_an_earlier_run_in_place(train, tiny_run, tmp_path, overrides, message):
    shutil.copytree(tiny_run / "models", tmp_path / "out" / "models")
    with pytest.raises((InputError, OSError), match=message):
        train(**overrides)
    assert weights(tmp_path / "out") == weights(tiny_run)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("cases", {"patient": "one"}, "'one'"),
        ("cases", {"split": "train"}, "split .* has no labelled cases"),
        ("cases", {"image": "gone.dcm"}, "gone.dcm"),
        ("lesions", {"x": 5000}, "outside the image"),
    ],
)
def test_a_wrong_dataset_stops_the_run_before_it_trains(train, tiny_cohort, tmp_path, table, change, message):
    folder = shutil.copytree(tiny_cohort, tmp_path / "data")
    pd.read_csv(folder / f"{table}.csv").assign(**change).to_csv(folder / f"{table}.csv", index=False)
    with pytest.raises(InputError, match=message):
        train(dataset_dir=folder)
    assert not (tmp_path / "out").exists()


def test_a_loss_that_is_not_finite_leaves_no_model(train, tmp_path):
    with pytest.raises(InputError, match="loss is not finite"):
        train(learning_rate=1e30)
    assert not list(tmp_path.rglob("model.pt"))


def test_a_scored_case_that_fails_gives_the_status_1(tiny_cohort, tmp_path):
    folder, out = shutil.copytree(tiny_cohort, tmp_path / "data"), tmp_path / "out"
    cases = pd.read_csv(folder / "cases.csv")
    spoilt = cases.index[cases["split"] == "test"][0]
    np.savez(folder / "blank.npz", np.zeros(read_volume(folder / cases.loc[spoilt, "image"]).array.shape, np.uint16))
    cases.loc[spoilt, "image"] = "blank.npz"
    cases.to_csv(folder / "cases.csv", index=False)
    assert main(["train", *options(TINY | {"max_epochs": 1, "dataset_dir": folder, "output_dir": out})]) == 1
    assert sorted(pd.read_csv(out / "eval" / "cases.csv")["status"]) == ["failed", "ok"]


def select(scores, patience, least_steps=0):
    """The epochs run and the epoch kept, where the network's weight is its epoch."""
    network, engine = torch.nn.Linear(1, 1), Engine(lambda *_: None)
    engine.add_event_handler(Events.EPOCH_STARTED, lambda: network.weight.data.fill_(engine.state.epoch))
    evaluator = SimpleNamespace(dataset=[1], threshold=None, state=SimpleNamespace(metrics={}))
    evaluator.run = lambda epoch: evaluator.state.metrics.update(mean_sensitivity=scores[epoch - 1])
    ModelSelection(network, evaluator, patience=patience, least_steps=least_steps).attach(engine)
    return engine.run([0], len(scores)).epoch, network.weight.item()


def test_selection_keeps_the_best_and_outlasts_opening_zeros():
    assert select([0, 0, 0, 0, 0.5, 0.7, 0.6, 0.4, 0.9], patience=2) == (8, 6)
    assert select([0.9, 0.5, 0.4], patience=None) == (3, 3)


def test_patience_cuts_neither_a_warm_up_nor_a_cosine_schedule():
    falling = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3]
    assert select(falling, 2, make_recipe("paper", warmup_steps=4).least_steps()) == (6, 1)
    assert select(falling, 2, make_recipe("compact", warmup_steps=0).least_steps()) == (7, 1)


def test_the_paper_recipe_is_the_paper():
    recipe, network = make_recipe("paper"), torch.nn.Linear(1, 1)
    assert (recipe.network.backbone, recipe.network.bins, recipe.preparation.size) == (
        "resnet50.tv_in1k",
        8,
        (1000, 500),
    )
    assert (recipe.batch_size, recipe.max_epochs, recipe.crop, recipe.negatives, recipe.steps(147)) == (
        4,
        45,
        None,
        0,
        37,
    )
    optimizer = make_optimizer(network, recipe)
    assert (optimizer.defaults["momentum"], optimizer.defaults["weight_decay"]) == (0.9, 1e-4)
    share = make_scheduler(optimizer, recipe, 100).lr_lambdas[0]
    assert [1e-3 * share(step) for step in (500, 2999, 3000)] == pytest.approx([1e-3, 1e-3, 1e-4])


def test_flags_given_as_text_mean_what_they_say():
    recipe = make_recipe("default", flips="false", patience="none")
    assert recipe.inference.flips is False and recipe.patience is None


def test_the_same_tables_with_other_pixels_are_other_data(train, tiny_run, tiny_cohort, tmp_path):
    out, folder = shutil.copytree(tiny_run, tmp_path / "out"), shutil.copytree(tiny_cohort, tmp_path / "data")
    train(dataset_dir=folder)
    assert not (out / "earlier").exists()  # A copy of the data is the same data.
    dataset = io.read_dataset(folder).split("train")
    image = next(iter(dataset.select(dataset.lesions["case"]))).image
    header = pydicom.dcmread(image)
    header.PixelData = header.pixel_array[:, ::-1].tobytes()
    header.save_as(image)
    train(dataset_dir=folder)
    assert (out / "earlier").exists() and weights(out) != weights(tiny_run)


def test_a_parent_counts_by_its_weights_and_is_recorded(train, tiny_run, tmp_path):
    parent, out = shutil.copytree(tiny_run / "models", tmp_path / "parent"), tmp_path / "out"
    train(init_from=parent, max_epochs=1)
    assert load_detector(out).describe()["parent"]["checksums"] == load_detector(tiny_run).describe()["checksums"]
    shutil.copytree(out / "models", parent, dirs_exist_ok=True)
    train(init_from=parent, max_epochs=1)
    assert (out / "earlier").exists()


def test_without_a_split_column_seeds_share_their_test_patients_who_alone_are_scored(train, tiny_cohort, tmp_path):
    folder = shutil.copytree(tiny_cohort, tmp_path / "data")
    pd.read_csv(folder / "cases.csv").drop(columns="split").to_csv(folder / "cases.csv", index=False)
    splits = []
    for seed in (0, 3):
        train(dataset_dir=folder, seed=seed, max_epochs=1)
        splits.append(pd.read_csv(tmp_path / "out" / "splits.csv"))
    pd.testing.assert_frame_equal(*splits)
    detector, dataset = load_detector(pack_bundle(tmp_path / "out", tmp_path / "model.zip")), io.read_dataset(folder)
    assert detector.describe()["threshold"]["split"] == "train"
    results = predict_cases(detector, list(dataset), tmp_path / "results")
    tested = set(splits[0].loc[splits[0]["split"] == "test", "case"])
    assert set(results.cases.loc[~results.cases["seen_in_training"], "case"]) == tested
    assert set(evaluate(dataset, results, bootstrap=0).matches.cases["case"]) == tested


def test_a_model_knows_whether_it_has_seen_only_single_slices(train, tiny_run, tiny_cohort, tmp_path):
    dataset, folder = io.read_dataset(tiny_cohort), tmp_path / "data"
    folder.mkdir()
    for case in dataset:
        np.save(folder / f"{case.id}.npy", read_volume(case.image).array[10])
    cases = dataset.cases[["case", "split"]].assign(image=dataset.cases["case"] + ".npy", pixel_mm=0.8)
    cases.to_csv(folder / "cases.csv", index=False)
    dataset.lesions.assign(slice=0, depth=1).to_csv(folder / "lesions.csv", index=False)
    train(dataset_dir=folder, max_epochs=1)
    facts = [load_detector(run).describe()["trained_on"] for run in (tiny_run, tmp_path / "out")]
    assert [(each["simulated"], each["single_slices"]) for each in facts] == [(True, False), (False, True)]
    stacked = [load_detector(each).preparation.context_mm for each in (tiny_run, tmp_path / "out")]
    assert stacked == [4, None]  # A model that has seen no neighbouring slices is not fed them.


@pytest.mark.parametrize(
    ("own", "parent", "said"),
    [
        ("simulated", "simulated", "simulated images"),
        ("simulated", "films_and_simulated", "film mammograms and simulated volumes"),
        ("single_slices", "films_and_simulated", "single slices and simulated volumes"),
        ("simulated", "single_slices", "single slices and simulated volumes"),
        ("single_slices", "single_slices", "single slices,"),
        ("real", "films_and_simulated", None),
        ("simulated", "real", None),
    ],
)
def test_a_model_keeps_its_parents_caution_until_it_has_seen_real_volumes(own, parent, said):
    found = cautions(lineage({own: True}, {"trained_on": {parent: True}}))
    assert [f"only on {said}" in each for each in found] == [True] * bool(said)
