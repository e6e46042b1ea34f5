import nibabel
import numpy as np
import pytest

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.io.spacing import spacing_doubt, spacing_fault

ASSUMED = ((1, 0.1, 0.1), "assumed", "assumed")


@pytest.mark.parametrize(
    ("shape", "spacing", "remedy"),
    [
        ((114, 2457, 1890), ASSUMED, None),  # BCS-DBT
        ((60, 1500, 700), ASSUMED, None),  # cropped to a small breast
        ((1, 3584, 2816), ASSUMED, None),
        ((1, 800, 800), ASSUMED, None),
        ((78, 416, 264), ASSUMED, "pixel_mm"),  # 0.4 mm
        ((95, 720, 350), ASSUMED, "pixel_mm"),  # the largest breast at 0.4 mm
        ((65, 900, 500), ASSUMED, "pixel_mm"),  # 0.2 mm
        ((1, 5900, 3900), ASSUMED, "pixel_mm"),  # a film scanned at 0.05 mm
        ((190, 2850, 2394), ASSUMED, "slice_mm"),  # planes 0.5 mm apart
        ((78, 416, 264), ((1, 1, 1), "read", "read"), "pixel_mm"),
        ((78, 166, 105), ((1, 1, 1), "read", "read"), None),
        ((1, 2457, 1890), ((1, 0.2645833, 0.2645833), "read", "assumed"), "pixel_mm"),
        ((5, 40, 30), ((1, 0.1, 0.1), "read", "read"), None),
        ((5, 40, 30), ((1, 0.1, 0.1), "supplied", "assumed"), None),
    ],
)
def test_only_a_guess_that_gives_an_impossible_breast_is_a_fault(shape, spacing, remedy):
    fault = spacing_fault(shape, *spacing)
    assert remedy in fault if remedy else fault is None


def test_a_picture_that_was_probably_scaled_down_raises_a_doubt():
    assert "80 x 80 mm" in spacing_doubt((800, 800), "assumed")
    assert spacing_doubt((2457, 1890), "assumed") is spacing_doubt((800, 800), "read") is None


@pytest.mark.parametrize("name", ["a.npy", "a.nii", "b.nii"])
def test_a_file_without_spacing_is_read_and_reported_but_refused_to_detectors(tmp_path, capsys, name):
    array = np.random.default_rng(0).integers(0, 255, (3, 416, 264), np.uint8)
    if name == "a.npy":
        np.save(tmp_path / name, array)
    else:
        nibabel.save(nibabel.Nifti1Image(array.T, np.diag([1, 1, 1 if name == "a.nii" else 2, 1])), tmp_path / name)
    source = io.open_volume(tmp_path / name)
    np.testing.assert_array_equal(source.read().array, array)
    with pytest.raises(InputError, match=f"{name}.*no breast is. Give the true pixel size as pixel_mm"):
        source.require_plausible_spacing()
    io.open_volume(tmp_path / name, pixel_mm=0.4).require_plausible_spacing()

    (tmp_path / "cases.csv").write_text(f"case,image\na,{name}")
    (tmp_path / "lesions.csv").write_text("case,x,y,width,height,slice")
    for command in (["info", str(tmp_path / name)], ["check", str(tmp_path)]):
        assert main(command) == 0
        assert "Detectors refuse" in capsys.readouterr().out
