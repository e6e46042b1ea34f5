import highdicom
import numpy as np
import pytest

from monai_dbt import io


@pytest.mark.parametrize(
    ("view", "turned", "along_row", "upwards"),
    [
        ("lcc", False, (0, -1, 0), (0, 0, 1)),
        ("rcc", False, (0, 1, 0), (0, 0, 1)),
        ("rcc", True, (0, -1, 0), (0, 0, 1)),
        ("lmlo", False, (0, -1, 0), (-(0.5**0.5), 0, 0.5**0.5)),  # From the outer side up towards the breastbone.
    ],
)
def test_highdicom_finds_the_pixels_their_place_and_the_window(tmp_path, view, turned, along_row, upwards):
    array = np.random.default_rng(0).integers(0, 4096, (4, 7, 5), np.uint16)
    io.write_tomosynthesis(tmp_path / "v.dcm", array, (2.0, 0.3, 0.4), (1000, 3000), io.Exam(view, {}, turned=turned))
    image = highdicom.imread(tmp_path / "v.dcm")
    volume = image.get_volume()
    assert np.array_equal(volume.array, array)
    assert volume.spacing == pytest.approx((2.0, 0.3, 0.4), abs=1e-5)
    assert np.allclose(volume.direction[:, [2, 0]].T, [along_row, upwards], atol=1e-6)
    assert image.get_frame(2, apply_voi_transform=True) == pytest.approx(np.clip((array[1] - 1000.0) / 2000, 0, 1))
