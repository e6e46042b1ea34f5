import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from monai.transforms import Compose

from monai_dbt import InputError, data, io, transforms
from monai_dbt.core import limit_normals
from monai_dbt.data import Preparation, SliceDataset, VolumeCache, collate_slices, slice_loader


@pytest.fixture
def dataset(tmp_path):
    """Slice z of each volume has the brightness z / 39 at its centre. Case a has a lesion on slice 20."""
    for name in ("a", "normal", "unread"):
        volume = np.zeros((40, 50, 40), np.float32)
        volume[:, :, :30] = np.arange(40)[:, None, None]
        volume[0, 0, 0] = ord(name[0]) % 30  # Equal images would share an entry of the cache.
        np.save(tmp_path / f"{name}.npy", volume)
    cases = {"case": ["a", "normal", "unread"], "labelled": [True, True, False], "pixel_mm": 0.5, "slice_mm": 1}
    pd.DataFrame(cases).assign(image=lambda table: table["case"] + ".npy").to_csv(tmp_path / "cases.csv", index=False)
    (tmp_path / "lesions.csv").write_text("case,x,y,width,height,slice\na,4,10,16,16,20\n")
    return io.read_dataset(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return VolumeCache(tmp_path / "cache", Preparation(pixel_mm=0.5))


def slice_of(sample):
    return round(float(sample["image"][1, 25, 10]) * 39)


def test_the_papers_sampling_takes_the_central_slice_and_its_neighbours(dataset, cache):
    sample = SliceDataset(dataset, cache, negatives=0, off_centre=False)[7]
    assert (sample["image"][:, 25, 10] * 39).round().tolist() == [19, 20, 21]
    assert sample["boxes"].tolist() == [[10, 4, 26, 20]] and sample["labels"].tolist() == [1]


def test_a_lesion_is_a_target_near_its_slice_then_ignored_then_background(dataset, cache):
    samples = SliceDataset(dataset, cache, negatives=0.9)
    drawn = [samples[i] for i in range(500)]
    labels = {abs(slice_of(each) - 20): each["labels"].item() for each in drawn if len(each["labels"])}
    assert [labels[away] for away in range(7)] == [1, 1, 1, -1, -1, -2, -2]  # 8 mm wide, so 8 slices deep.
    assert 150 < sum(not len(each["boxes"]) for each in drawn) < 300
    assert len(list(cache.folder.glob("*.npy"))) == 2  # The unlabelled case is never a negative.


def test_a_sample_depends_only_on_seed_and_index(dataset, cache):
    def sample(index, seed, before=()):
        samples = SliceDataset(dataset, cache, Compose([transforms.RandLesionCropd(size=32, zoom=1.5)]), seed=seed)
        return [samples[i] for i in (*before, index)][-1]["image"]

    assert torch.equal(sample(5, 0), sample(5, 0, before=(1, 9)))
    assert not torch.equal(sample(5, 0), sample(5, 1))


def test_each_epoch_has_new_samples():
    loader = slice_loader(range(100), batch_size=2, steps=3)
    loader.sampler.set_epoch(3)
    assert list(loader.sampler) == [12, 13, 14, 15, 16, 17]


def test_ragged_samples_collate():
    batch = collate_slices(
        [
            {"image": torch.ones(3, 40, 20), "boxes": np.array([[1, 2, 3, 4], [5, 6, 7, 8]]), "labels": [1, -1]},
            {"image": torch.ones(3, 10, 70), "boxes": np.empty((0, 4))},
        ]
    )
    assert batch["image"].shape == (2, 3, 64, 96) and batch["boxes"].dtype == torch.float32
    assert batch["labels"].tolist() == [[1, -1], [0, 0]]


def entries(cache):
    return {path.name: path.stat().st_mtime_ns for path in cache.folder.glob("*.npy")}


def test_the_cache_states_its_need_and_resumes(dataset, cache, caplog):
    with caplog.at_level("INFO", "monai_dbt"):
        cache.fill(dataset.select(["a"]))
    assert "of disk" in caplog.text
    first = entries(cache)
    VolumeCache(cache.folder, cache.preparation).fill(dataset)
    assert len(entries(cache)) == 3 and first.items() <= entries(cache).items()


def test_a_changed_file_or_setting_is_prepared_anew(dataset, cache):
    case = next(iter(dataset))
    before = cache.load(case)
    assert VolumeCache(cache.folder, Preparation(pixel_mm=1.0)).load(case).image.shape[1] == 25
    np.save(case.image, np.load(case.image)[::-1])
    os.utime(case.image, ns=(1, 1))
    np.testing.assert_array_equal(VolumeCache(cache.folder, cache.preparation).load(case).image, before.image[::-1])


@pytest.mark.parametrize("suffix", ["npy", "json"])
@pytest.mark.parametrize("length", [0, 150])
def test_a_damaged_entry_is_rebuilt(dataset, cache, suffix, length):
    case = next(iter(dataset))
    whole = np.array(cache.load(case).image)
    (entry,) = cache.folder.glob(f"*.{suffix}")
    entry.write_bytes(entry.read_bytes()[:length])
    np.testing.assert_array_equal(cache.load(case).image, whole)


def test_a_blank_volume_fails_by_name_after_the_others_are_prepared(dataset, cache, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((40, 50, 40)))
    with pytest.raises(InputError, match=r"Case 'a'.*blank"):
        cache.fill(dataset)
    assert len(entries(cache)) == 2


def test_crops_seek_out_the_places_that_a_reader_rejected(tiny_cohort, tmp_path):
    dataset = io.read_dataset(tiny_cohort)
    normal = dataset.cases.loc[~dataset.cases["case"].isin(dataset.lesions["case"]), "case"].iloc[0]
    rejected = pd.DataFrame([{"case": normal, "x": 12, "y": 30, "width": 8, "height": 8, "slice": 6}])
    dataset = limit_normals(replace(dataset, negatives=rejected), 0)
    cache = data.VolumeCache(tmp_path, data.Preparation(pixel_mm=0.8))
    samples, volume = data.SliceDataset(dataset, cache, negatives=0.8), cache.load(next(iter(dataset.select([normal]))))
    shown = [each for each in map(samples.__getitem__, range(100)) if each["image"].equal(volume.stacks(6))]
    assert 25 < len(shown) < 55 and shown[0]["labels"].tolist() == [-2]
    np.testing.assert_allclose(volume.canvas.to_stored(shown[0]["boxes"]), [[30, 12, 38, 20]], atol=1e-3)


@pytest.mark.parametrize(("platform", "method"), [("linux", "fork"), ("win32", None)])
def test_loader_workers_are_never_spawned_by_default(monkeypatch, platform, method):
    monkeypatch.setattr("monai_dbt.data.slices.sys", SimpleNamespace(platform=platform))
    loader = data.slice_loader([{"image": torch.zeros(3, 8, 8), "boxes": []}], 1, 100, "cuda", workers=None)
    assert (loader.multiprocessing_context.get_start_method() if loader.num_workers else None) == method


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gets workers by default")
@pytest.mark.parametrize(("megabytes", "workers"), [(64, 0), (400, 2), (8000, 12)])
def test_workers_fit_the_shared_memory_of_a_container(monkeypatch, caplog, megabytes, workers):
    monkeypatch.setenv("OMP_NUM_THREADS", "32")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=megabytes * 10**6))
    whole_slice = {"image": torch.zeros(3, 1000, 500), "boxes": []}  # 25 MB a batch
    assert data.slice_loader([whole_slice], 4, 100, "cuda", workers=None).num_workers == workers
    assert ("--shm-size=2g" in caplog.text) == (workers < 12)
