import errno
import io as streams
import json
import runpy
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest

from monai_dbt import io
from monai_dbt.core import InputError
from monai_dbt.data import CohortSettings, simulate_case, simulate_cohort
from monai_dbt.data.simulation.settings import COHORT_PRESETS

TINY = {"settings": "tiny", "pixel_mm": 0.8}
FIRST_RECIPE = {
    "format": 1,
    "seed": 0,
    "system": {
        "name": "hologic",
        "views": 15,
        "arc_deg": 15.0,
        "source_mm": 700.0,
        "pivot_mm": 0.0,
        "support_mm": 25.0,
        "pitch_mm": 0.14,
        "detector": [2048, 1664],
    },
    "pixel_mm": 0.8,
    "with_mass": 0.6666666666666666,
    "second_mass": 0.2,
    "median_mass_mm": 9.0,
    "mass_range_mm": [7.0, 11.0],
    "obscured": 0.0,
    "density_shares": [0.1, 0.4, 0.4, 0.1],
    "split_shares": [0.6, 0.15, 0.25],
    "breast_scale": 0.36,
}
FIRST_MEANS = [714.512, 722.621]
FIRST_BOXES = [[31, 36, 9, 10, 14], [29, 61, 9, 14, 13], [30, 38, 11, 11, 14]]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return simulate_cohort(tmp_path_factory.mktemp("cohort"), 20, projections=True, **TINY)


def test_every_split_has_its_share_of_patients_and_masses(cohort):
    io.require_sound(cohort)
    cases = cohort.cases.assign(mass=cohort.cases["case"].isin(cohort.lesions["case"])).groupby("split")["mass"]
    assert cases.size().to_dict() == {"train": 12, "val": 3, "test": 5}
    assert cases.sum().to_dict() == {"train": 8, "val": 2, "test": 4}
    assert set(cohort.cases["view"]) == {"lcc", "rcc", "lmlo", "rmlo"}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("column", ["image", "projections"])
def test_the_files_are_valid_dicom(cohort, column):
    for path in cohort.cases.groupby("view")[column].first():
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=True).stderr
        assert "Breast" in report and "Error" not in report


def test_a_stored_volume_holds_the_simulated_pixels(cohort):
    volume = io.read_case(next(iter(cohort)))
    assert np.array_equal(volume.array, simulate_case((0, 0), **TINY).volume)
    assert volume.spacing == pytest.approx((1, 0.8, 0.8)) and volume.pixel_source == "read"


@pytest.mark.parametrize("seed", range(6))
def test_a_box_lies_on_what_the_mass_adds_to_the_volume(seed):
    settings = replace(COHORT_PRESETS["tiny"], second_mass=0)
    ill, well = (simulate_case(seed, mass, "siemens", 0.6, settings) for mass in (True, False))
    (box,), added = ill.lesions, ill.volume - well.volume.astype(float)
    z, y, x = np.argwhere(added > 0.5 * added.max()).T
    inside = (x >= box["x"]) & (x < box["x"] + box["width"]) & (y >= box["y"]) & (y < box["y"] + box["height"])
    assert not well.lesions
    assert inside.mean() > 0.9
    assert abs(z.mean() - box["slice"]) < box["depth"] / 2


def test_a_cohort_is_extended_and_repaired_to_the_same_bytes(cohort, tmp_path):
    first = simulate_cohort(tmp_path, 2, **TINY)
    kept, lost = map(Path, first.cases["image"])
    written = kept.stat().st_mtime_ns
    lost.unlink()
    again = simulate_cohort(tmp_path, 3, **TINY)
    assert kept.stat().st_mtime_ns == written
    for ours, theirs in zip(again, cohort, strict=False):
        assert ours.image.read_bytes() == theirs.image.read_bytes()
    assert again.lesions.equals(cohort.select(again.cases["case"]).lesions)


def test_a_limit_on_one_split_leaves_the_other_patients_as_they_are(cohort, tmp_path):
    fewer = simulate_cohort(tmp_path, 8, at_most={"train": 1, "val": 0}, **TINY)
    assert fewer.cases["split"].tolist() == ["train", "test", "test"]
    for case, same in zip(fewer.split("test"), cohort.split("test"), strict=False):
        assert case.image.read_bytes() == same.image.read_bytes()


def test_a_cohort_without_masses_is_a_dataset(tmp_path):
    normal = replace(COHORT_PRESETS["tiny"], with_mass=0)
    assert simulate_cohort(tmp_path, 1, pixel_mm=1, settings=normal).lesions.empty


def test_a_cohort_of_the_first_release_keeps_its_pixels_and_resumes(tmp_path):
    """The figures and the recipe are those that release wrote."""
    (tmp_path / "simulation.json").write_text(json.dumps(FIRST_RECIPE))
    dataset = simulate_cohort(tmp_path, 2, **TINY)
    assert [io.read_case(case).array.mean() for case in dataset] == pytest.approx(FIRST_MEANS, abs=0.01)
    assert dataset.lesions[["x", "y", "width", "height", "slice"]].to_numpy().tolist() == FIRST_BOXES


@pytest.fixture(scope="module")
def exams(tmp_path_factory):
    return simulate_cohort(tmp_path_factory.mktemp("exams"), 4, exams=True, **TINY)


def test_an_exam_has_four_views_of_one_patient_and_study(exams):
    io.require_sound(exams)
    for patient, views in exams.cases.groupby("patient"):
        assert views["view"].tolist() == ["lcc", "rcc", "lmlo", "rmlo"]
        assert (views[["study", "split", "density"]].nunique() == 1).all()
        headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in views["image"]]
        assert {header.PatientID for header in headers} == {patient}
        assert len({header.StudyInstanceUID for header in headers}) == 1
        assert len({header.SeriesInstanceUID for header in headers}) == 4
    assert exams.cases["study"].nunique() == 4
    with pytest.raises(InputError, match="another number of views"):
        simulate_cohort(next(iter(exams)).image.parents[1], 1, **TINY)


def test_a_mass_shows_in_both_views_of_one_breast_as_far_from_the_nipple(exams):
    lesions = exams.lesions.merge(exams.cases[["case", "image", "patient", "view"]])
    assert lesions["patient"].nunique() == 4
    for _, pair in lesions.groupby(["patient", "mass_number"]):
        assert pair["view"].tolist() in (["lcc", "lmlo"], ["rcc", "rmlo"])
        assert (pair[["shape", "pathology"]].nunique() == 1).all()
        distances = []
        for box in pair.itertuples():
            rows, columns = np.nonzero(io.read_volume(box.image).array.any(axis=0))
            tip = columns == (columns.max() if box.view[0] == "l" else columns.min())
            offset = box.y + box.height / 2 - rows[tip].mean(), box.x + box.width / 2 - columns[tip][0]
            distances.append(0.8 * np.hypot(*offset))
        assert abs(distances[0] - distances[1]) < 2.5 + 0.2 * distances[0]


def test_a_breast_has_the_worst_pathology_of_its_masses(exams):
    worst = exams.lesions.groupby("case")["pathology"].max()  # "cancer" sorts after "benign".
    assert exams.cases["pathology"].tolist() == exams.cases["case"].map(worst).fillna("normal").tolist()


def test_a_full_disk_is_one_line_and_loses_nothing(tmp_path, monkeypatch):
    class FullDisk(streams.BytesIO):
        def write(self, content):
            if self.tell() + len(content) > 5000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content)

    simulate_cohort(tmp_path, 1, **TINY)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left on device") as raised:
        patch.setattr(pydicom.Dataset, "save_as", lambda self, _, **how: pydicom.dcmwrite(FullDisk(), self, **how))
        simulate_cohort(tmp_path, 2, **TINY)
    assert "\n" not in str(raised.value)
    assert len(io.read_dataset(tmp_path)) == 1
    assert len(simulate_cohort(tmp_path, 2, **TINY)) == 2


def test_other_data_is_never_overwritten(cohort, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(InputError, match="not simulated"):
        simulate_cohort(tmp_path, 1, **TINY)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(InputError, match="another seed"):
        simulate_cohort(next(iter(cohort)).image.parents[1], 1, seed=1, **TINY)


@pytest.mark.parametrize(
    "options",
    [
        {"cases": 0},
        {"seed": -1},
        {"pixel_mm": 0.01},
        {"pixel_mm": np.nan},
        {"settings": "easy"},
        {"at_most": {"training": 1}},
        {"at_most": {"val": -1}},
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(InputError):
        simulate_cohort(tmp_path / "out", **{"cases": 1, **options})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "fields", [{"with_mass": 2}, {"split_shares": (1, 1, 0)}, {"breast_scale": 3}, {"median_mass_mm": 40}]
)
def test_bad_settings_name_the_field(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        CohortSettings(**fields)


def test_slices_have_the_power_law_of_real_ones():
    exponent = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "simulator.py"))["exponent"]
    noise = np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(0).normal(size=(512, 512)))
        * np.maximum(np.hypot(*np.meshgrid(*[np.fft.fftfreq(512)] * 2)), 0.02) ** -1.5
    ).real
    assert exponent(noise - noise.min() + 1, 0.4) == pytest.approx(3, abs=0.15)
    volumes = [simulate_case(seed, with_mass=False).volume for seed in range(2)]
    assert 2.7 < np.mean([exponent(volume[len(volume) // 2].astype(float), 0.4) for volume in volumes]) < 3.5
