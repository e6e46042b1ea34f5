import nibabel
import numpy as np
import pydicom
import pytest

from monai_dbt import io
from monai_dbt.cli.main import main


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    out = tmp_path_factory.mktemp("simulate") / "cohort"
    assert run("simulate", out, "--cases", 1, "--preset", "tiny", "--system", "ge", "--projections") == 0
    return next(iter(io.read_dataset(out)))


def test_reconstruct_gives_the_simulated_volume_again_in_the_same_study(case, tmp_path):
    assert run("reconstruct", case.projections, "--out", tmp_path / "v.dcm") == 0
    ours, theirs = pydicom.dcmread(tmp_path / "v.dcm"), pydicom.dcmread(case.image)
    assert ours.StudyInstanceUID == theirs.StudyInstanceUID and ours.SOPInstanceUID != theirs.SOPInstanceUID
    _, rows, columns = theirs.pixel_array.shape
    top = (ours.Rows - rows) // 2
    common = ours.pixel_array[:, top : top + rows, -columns:]  # A right breast.
    assert np.corrcoef(common.ravel(), theirs.pixel_array.ravel())[0, 1] > 0.97


def test_reconstruct_asks_for_what_an_array_lacks(case, tmp_path, capsys):
    np.save(tmp_path / "views.npy", io.read_projections(case.projections).array)
    words = ["reconstruct", tmp_path / "views.npy", "--out", tmp_path / "v.dcm"]
    for lacking, value in (("system", "ge"), ("pitch-mm", 0.4), ("thickness-mm", 20)):
        assert run(*words) == 2
        assert lacking.removesuffix("-mm") in capsys.readouterr().err
        words += [f"--{lacking}", value]
    assert run(*words) == 0
    assert len(io.read_volume(tmp_path / "v.dcm").array) == 20


def test_reconstruct_overwrites_nothing(case):
    before = case.image.read_bytes()
    assert run("reconstruct", case.projections, "--out", case.image) == 2
    assert case.image.read_bytes() == before


def test_simulate_scans_a_phantom_file(tmp_path):
    labels = np.zeros((50, 80, 40), np.uint8)  # NIfTI's order: x, y, z.
    labels[:40, 10:70] = 1
    labels[10:20, 30:42, 15:25] = 200
    nibabel.save(nibabel.Nifti1Image(labels, np.diag([0.4, 0.4, 0.4, 1])), tmp_path / "labels.nii")
    assert run("simulate", tmp_path / "out", "--phantom", tmp_path / "labels.nii", "--cases", 2) == 2
    assert run("simulate", tmp_path / "out", "--phantom", tmp_path / "labels.nii") == 0
    assert io.read_dataset(tmp_path / "out").lesions.loc[0, ["x", "y", "width", "height"]].tolist() == [10, 30, 10, 12]
