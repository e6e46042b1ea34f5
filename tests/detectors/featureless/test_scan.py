from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from monai_dbt import io
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Volume
from monai_dbt.detectors.featureless import Scan, StageTwo, as_compared, make_settings

GREY = StageTwo(region_mm=8, pixels=8, picture="grey")


def scan_of(array, spacing=(1.0, 1.0, 1.0), **changes):
    return Scan(Case("a", Volume(array, spacing)), make_settings(**changes))


def mark(x, y, index, side=4):
    return pd.DataFrame([{"x": x - side / 2, "y": y - side / 2, "width": side, "height": side, "slice": index}])


def stretched(values):
    return np.minimum((values - values.min()) * 256 / np.ptp(values), 255)


@pytest.mark.parametrize("spacing", [(1.0, 0.1, 0.1), (2.0, 0.15, 0.3), (0.5, 0.45, 0.35)])
def test_an_off_centre_blob_lands_on_itself(spacing):
    z, y, x = np.meshgrid(
        *(np.arange(s / 2, mm, s) for s, mm in zip(spacing, (20, 70, 50), strict=True)), sparse=True, indexing="ij"
    )
    blob = np.exp(-(((z - 7) / 4) ** 2)) * (np.hypot(y - 48, x - 17) < 6)
    array = (x < 45) * (100 + 60 * blob + np.random.default_rng(0).normal(size=blob.shape))
    best = scan_of(array.astype(np.float32), spacing).candidates().iloc[0]
    centre = (best["slice"] + 0.5, best["y"] + best["height"] / 2, best["x"] + best["width"] / 2)
    assert np.multiply(centre, spacing) == pytest.approx((7, 48, 17), abs=1.01)
    assert best["z"] <= best["slice"] < best["z"] + best["depth"] <= len(array)
    assert best["searched"] == "slices"


def test_a_region_is_the_central_slice_or_the_sum_of_five():
    array = np.random.default_rng(0).random((9, 30, 20))
    scan, crop = scan_of(array), array[:, 11:19, 3:11]
    assert scan.regions(mark(7, 15, 4), GREY)[0] == pytest.approx(stretched(crop[4]), abs=1.1)
    slab = GREY.model_copy(update={"slab_mm": 5})
    assert scan.regions(mark(7, 15, 4), slab)[0] == pytest.approx(stretched(crop[2:7].sum(axis=0)), abs=1.1)
    assert scan.regions(mark(7, 15, 0), slab)[0] == pytest.approx(stretched(crop[:3].sum(axis=0)), abs=1.1)


@pytest.mark.parametrize(("x", "y"), [(0, 0), (20, 15), (2, 29)])
def test_a_region_at_the_edge_stays_centred_and_is_mirrored(x, y):
    array = np.random.default_rng(0).random((1, 30, 20))
    expected = np.pad(array[0], 4, "symmetric")[y : y + 8, x : x + 8]
    assert scan_of(array).regions(mark(x, y, 0), GREY)[0] == pytest.approx(stretched(expected), abs=1.1)


@pytest.mark.parametrize("place", [(40, 5, 0), (5, -9, 0), (5, 5, 2), (5, 5, -1), (np.nan, 5, 0)])
def test_a_mark_outside_the_image_is_refused(place):
    with pytest.raises(InputError, match="lies outside"):
        scan_of(np.random.default_rng(0).random((2, 30, 20))).regions(mark(*place))


def test_edges_are_binned_in_equal_shares_whatever_the_polarity():
    regions = np.random.default_rng(0).integers(256, size=(2, 40, 40), dtype=np.uint8)
    binned = as_compared(regions, StageTwo(bins=4))
    assert np.bincount(binned[0].ravel()).tolist() == [400] * 4
    assert (as_compared(255 - regions, StageTwo(bins=4)) == binned).mean() > 0.999


def test_random_marks_lie_in_the_breast_at_spread_depths():
    array = np.zeros((20, 60, 50))
    array[:, 20:55, :25] = 1
    marks = scan_of(array).random_marks(np.random.default_rng(0))
    assert marks["slice"].tolist() == list(range(1, 20, 2))
    assert (marks["y"] + marks["height"] / 2).between(20, 55).all() and (marks["x"] + marks["width"] / 2 < 25).all()


@pytest.mark.parametrize("fault", ["reversed", "mirrored", "upside down", "spacing", "another scan"])
def test_projections_that_do_not_show_the_volume_are_refused(tiny_cohort, fault):
    case, other = list(io.read_dataset(tiny_cohort))[:2]
    volume = io.read_case(case)
    assert set(Scan(case, make_settings()).candidates()["searched"]) == {"projections"}
    axis = {"reversed": 0, "upside down": 1, "mirrored": 2}.get(fault, ())
    wrong = replace(
        case,
        image=replace(volume, array=np.flip(volume.array, axis)),
        pixel_mm=0.6 if fault == "spacing" else None,
        projections=(other if fault == "another scan" else case).projections,
    )
    with pytest.raises(InputError, match="do not show this volume"):
        Scan(wrong, make_settings()).candidates()


def test_plain_views_need_a_system(tiny_cohort, tmp_path):
    case = next(iter(io.read_dataset(tiny_cohort)))
    projections = io.read_projections(case.projections)
    np.save(tmp_path / "views.npy", projections.array)
    plain = replace(case, projections=tmp_path / "views.npy")
    with pytest.raises(InputError, match="carry no geometry"):
        Scan(plain, make_settings()).candidates()
    given = make_settings(system="hologic", pitch_mm=projections.geometry.pitch_mm)
    pd.testing.assert_frame_equal(Scan(plain, given).candidates(), Scan(case, make_settings()).candidates(), atol=1e-3)


@pytest.mark.parametrize("matter", ["metal", "clip", "implant", "paddle"])
def test_foreign_matter_does_not_hide_a_mass(matter):
    z, y, x = np.ogrid[:24, :130, :90]
    mass = np.sqrt((z - 10) ** 2 + (y - 40) ** 2 + (x - 50) ** 2) < 8
    texture = gaussian_filter(np.random.default_rng(0).normal(size=mass.shape), (2, 1, 1))
    clean = (np.hypot((y - 65) / 62, x / 82) < 1) * np.where(mass, 1500, 1200 + 900 * texture)
    where, value = {
        "metal": ((z == 3) & (y // 3 == 30) & (x // 3 == 9), 600_000),
        "clip": ((abs(z - 10) < 4) & (abs(y - 40) < 2) & (abs(x - 50) < 2), 30_000),
        "implant": ((abs(z - 12) < 8) & (np.hypot((y - 70) / 44, x / 32) < 1), 4000),
        "paddle": ((z > 20) & (y >= 0) & (x >= 0), 4000),
    }[matter]
    plain, best = (
        scan_of(each, (1.0, 0.8, 0.8)).candidates().iloc[0] for each in (clean, np.where(where, value, clean))
    )
    assert (best["y"] + best["height"] / 2, best["x"] + best["width"] / 2) == pytest.approx((40.5, 50.5), abs=3)
    assert best["score"] == pytest.approx(plain["score"], rel=0.25)


def test_an_impossible_assumed_spacing_is_refused(tmp_path):
    np.save(tmp_path / "small.npy", np.random.default_rng(0).random((50, 200, 120)))
    with pytest.raises(InputError, match="pixel_mm"):
        Scan(Case("a", tmp_path / "small.npy"), make_settings())


def test_settings_that_need_projections_say_so():
    with pytest.raises(InputError, match="has no projections"):
        scan_of(np.eye(9)[None], source="projections").candidates()


def test_a_regions_edges_do_not_depend_on_its_neighbours_in_the_stack():
    regions = np.random.default_rng(0).integers(256, size=(3, 40, 40), dtype=np.uint8)
    np.testing.assert_array_equal(as_compared(regions, StageTwo())[1:2], as_compared(regions[1:2], StageTwo()))
