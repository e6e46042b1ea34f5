import hashlib
import json
import pickle
import random
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

from monai_dbt import InputError, load_detector
from monai_dbt.cli.main import main
from monai_dbt.core.files import checksum
from monai_dbt.detectors import store
from monai_dbt.engines import pack_bundle

FEATURELESS = Path(__file__).parents[2] / "fixtures" / "v1" / "featureless"


@pytest.fixture
def image(tiny_cohort):
    return min((tiny_cohort / "images").iterdir())


@pytest.fixture
def model(tiny_run, tmp_path):
    return shutil.copytree(tiny_run / "models", tmp_path / "copy" / "models")


def rewrite(model, **changes):
    description = json.loads((model / "model.json").read_text()) | {"sha256": checksum(model / "model.pt")} | changes
    (model / "model.json").write_text(json.dumps(description))


def test_a_packed_bundle_predicts_alike_and_names_no_path_or_case(tiny_run, tiny_cohort, image, tmp_path):
    packed = tmp_path / "mine.zip"
    assert main(["pack", str(tiny_run), "--out", str(packed), "--licence", "CC0"]) == 0
    assert load_detector(packed).predict(image).equals(load_detector(tiny_run).predict(image))
    with zipfile.ZipFile(packed) as archive:
        files = {name.removeprefix("mine/"): archive.read(name) for name in archive.namelist()}
    sums = dict(line.split("  ")[::-1] for line in files.pop("SHA256SUMS").decode().splitlines())
    assert sums == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {name for name in files if "configs/" not in name} == {
        "LICENSE",
        "docs/README.md",
        *(f"models/model.{end}" for end in ("pt", "json")),
    }
    for secret in (str(tiny_run.parent), str(tiny_cohort.parent), "sim0-"):
        assert secret.encode() not in packed.read_bytes()
    assert all(word in files["docs/README.md"].decode() for word in ("CC0", "simulated", "| mean |", "medical device"))


def test_the_card_takes_no_figures_from_other_weights(tiny_run, model):
    shutil.copytree(tiny_run / "eval", model.parent / "eval")
    torch.save({name: each + 1 for name, each in torch.load(model / "model.pt").items()}, model / "model.pt")
    rewrite(model)
    assert b"No evaluation of these weights" in pack_bundle(model, model.parent / "b.zip").read_bytes()


def test_a_knowledge_base_is_packed_only_on_request(tmp_path):
    with pytest.raises(InputError, match="include_knowledge_base"):
        pack_bundle(FEATURELESS, tmp_path / "b.zip")
    packed = pack_bundle(FEATURELESS, tmp_path / "b.zip", include_knowledge_base=True)
    assert load_detector(packed).describe() == load_detector(FEATURELESS).describe()


def test_a_model_loads_from_the_hubs_cache(model, image, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--lab--masses", "a" * 40
    shutil.copytree(model, repository / "snapshots" / commit / "models")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert load_detector("hf://lab/masses").predict(image).equals(load_detector(model).predict(image))
    with pytest.raises(InputError, match="hf://OWNER/NAME"):
        load_detector("lab/masses")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("save", [torch.save, lambda content, path: path.write_bytes(pickle.dumps(content))])
def test_nothing_in_a_model_is_executed(model, tmp_path, save):
    save({"weight": Trap(tmp_path / "ran")}, model / "model.pt")
    rewrite(model)
    with pytest.raises(InputError, match="model.pt"):
        load_detector(model)
    assert not (tmp_path / "ran").exists()


def test_loading_is_strict(model, image):
    tensors = torch.load(model / "model.pt")
    tensors.pop("head.scales")
    torch.save(tensors, model / "model.pt")
    with pytest.raises(InputError, match="is not the file that model.json describes"):
        load_detector(model)
    rewrite(model)
    with pytest.raises(InputError, match="head.scales"):
        load_detector(model)
    rewrite(model, format_version=99)
    with pytest.raises(InputError, match="format version 99"):
        load_detector(model)


def zip_of(model, path, top="b", **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name in ("model.json", "model.pt"):
            archive.writestr(f"{top}/models/{name}", (model / name).read_bytes())
    return path


def test_names_in_a_zip_never_become_paths(model, tmp_path):
    (scratch := tmp_path / "a" / "b").mkdir(parents=True)
    packed = zip_of(model, tmp_path / "b.zip", top="../../escaped")
    assert store.models_folder(packed, scratch).parent == scratch and not list(tmp_path.rglob("escaped"))


def test_a_zip_that_unpacks_past_the_limit_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(InputError, match="past the limit"):
        load_detector(zip_of(model, tmp_path / "b.zip", compression=zipfile.ZIP_DEFLATED))


def loads_or_says_why(model):
    try:
        return bool(load_detector(model).describe()["model"])
    except InputError as error:
        return len(str(error)) < 1500


def test_a_damaged_zip_loads_or_says_why(model, tmp_path):
    whole, rng = zip_of(model, tmp_path / "b.zip").read_bytes(), random.Random(0)
    for _ in range(40):
        damaged = bytearray(whole[: rng.choice([len(whole), len(whole), rng.randrange(len(whole))])])
        for _ in range(3):
            damaged[rng.randrange(-200, 100)] = rng.randrange(256)
        (tmp_path / "b.zip").write_bytes(damaged)
        assert loads_or_says_why(tmp_path / "b.zip")


def test_a_damaged_description_loads_or_says_why(model):
    whole, rng = (model / "model.json").read_text(), random.Random(0)
    values = [None, -1, 10**12, 1e308, "", "x" * 5000, [], [0, 0], {}, {"score": "high"}, True, "hf-hub:a/b"]
    for _ in range(80):
        description = json.loads(whole)
        part = rng.choice([description, *(description[name] for name in ("network", "preparation", "inference"))])
        part[rng.choice(sorted(part))] = rng.choice(values)
        (model / "model.json").write_text(json.dumps(description))
        assert loads_or_says_why(model)
    for text in ("", "[]", "[" * 100_000, whole[:200]):
        (model / "model.json").write_text(text)
        with pytest.raises(InputError, match="model.json"):
            load_detector(model)
