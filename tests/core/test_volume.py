"""Windows, the breast's outline and its statistics beside metal, implants and paddles."""

import numpy as np
import pytest
from PIL import Image

from monai_dbt import data, io
from monai_dbt.core import Case, Volume, Window
from monai_dbt.core.volume import foreign_level


@pytest.fixture(scope="module")
def breast(tiny_cohort):
    volume = io.read_volume(tiny_cohort / "images" / "sim0-00002.dcm")
    return volume.windowed() * np.float32(1000), volume.spacing


def spoil(array, kind, value):
    """The array with something bright in it, and where the tissue is untouched."""
    array, (slices, rows, columns) = array.copy(), np.indices(array.shape)
    _, row, column = np.argwhere(array > array.mean()).mean(0)
    where = {
        "metal": (slices == 3) & (abs(rows - round(row)) < 2) & (abs(columns - round(column)) < 2),
        "implant": np.hypot(rows - row, columns - column) < 0.12 * array.shape[1],
        "paddle edge": rows < 0.05 * array.shape[1],
        "paddle plane": slices >= 0.85 * len(array),
    }[kind]
    array[where] = value
    return array, ~where


def normalised(array, spacing, window):
    volume = Volume(array, spacing, windows=(window,))
    prepared = data.prepare_volume(io.open_case(Case("case", volume)), data.Preparation(pixel_mm=0.8))
    return prepared.tissue.normalise(volume.windowed())


@pytest.mark.parametrize("kind", ["metal", "implant", "paddle edge", "paddle plane"])
@pytest.mark.parametrize(("limits", "value"), [(None, 1400), (None, 4095), (None, 65535), ((0, 1100), 4095)])
def test_tissue_looks_the_same_to_a_network_beside_something_bright(breast, kind, limits, value):
    array, spacing = breast
    spoilt, untouched = spoil(array, kind, value)
    inside = untouched & (array > array.mean())
    clean, seen = (normalised(each, spacing, Window(limits))[inside] for each in (array, spoilt))
    assert seen.std() == pytest.approx(clean.std(), rel=0.2) and seen.mean() == pytest.approx(clean.mean(), abs=0.25)


def test_a_clean_volume_is_windowed_by_its_range(breast):
    array, _ = breast
    np.testing.assert_allclose(Volume(array).windowed(), (array - array.min()) / np.ptp(array), atol=1e-6)
    assert foreign_level(array) == np.inf


def test_metal_is_dark_in_an_inverted_image_and_stays_the_brightest(breast):
    spoilt, _ = spoil(breast[0], "metal", 60000)
    grey = Volume(spoilt).windowed()
    np.testing.assert_allclose(Volume(60000 - spoilt, windows=(Window(invert=True),)).windowed(), grey, atol=1e-3)
    assert grey.argmax() == spoilt.argmax() and np.quantile(grey, 0.99) > 0.6


def test_dense_tissue_in_real_slices_is_not_taken_for_an_implant(real_data):
    for path in sorted((real_data / "bcs_dbt_slices" / "images").glob("*.jpg"))[::3]:
        with Image.open(path) as picture:
            picture.draft("L", (300, 300))
            image = np.asarray(picture)
        assert (image >= foreign_level(image)).sum() < 0.01 * (image > 10).sum(), path.name
