import numpy as np
import pytest
import torch
from monai.transforms import Compose

from monai_dbt import transforms
from monai_dbt.core import CanvasMap, Volume
from monai_dbt.core.boxes import box_centres


def bright_box(image, level=0.5):
    rows, columns = np.nonzero(np.asarray(image) > float(level))
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


def breast(side="left"):
    """(5, 201, 151): half an ellipse of 0.3 with a block of 1, and the block's box."""
    rows, columns = np.indices((201, 151))
    image = 0.3 * (((rows - 110) / 70) ** 2 + (columns / 90) ** 2 < 1)
    image[70:90, 20:50] = 1
    image[5:9, 135:145] = 1  # A label.
    image = np.repeat(image[None], 5, 0).astype(np.float32)
    return (image, [70, 20, 90, 50]) if side == "left" else (image[..., ::-1].copy(), [70, 101, 90, 131])


@pytest.mark.parametrize("seed", range(25))
def test_the_canvas_map_has_an_exact_inverse(seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 900, 2)
    canvas = CanvasMap((*start, *(start + rng.integers(1, 2000, 2))), tuple(rng.integers(1, 999, 2)), seed % 2 == 1)
    boxes = np.sort(rng.uniform(0, 3000, (6, 2, 2)), 1).reshape(6, 4)
    np.testing.assert_allclose(canvas.to_stored(canvas.to_canvas(boxes)), boxes, atol=1e-3)
    np.testing.assert_allclose(canvas.to_canvas(np.array(canvas.window)), [[0, 0, *canvas.size]], atol=1e-3)
    assert canvas.to_stored(np.empty((0, 4))).shape == (0, 4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_fitting_crops_to_the_breast_and_keeps_the_box_on_its_lesion(side):
    image, box = breast(side)
    fit = transforms.FitToCanvasd(pixel_mm=0.4)
    fitted = fit({"image": image, "boxes": [box], "spacing": (1, 0.2, 0.3)})
    assert fitted["image"].shape[1:] == pytest.approx((139 * 0.5 + 4, 90 * 0.75 + 2), abs=3)  # Breast and margin.
    assert (fitted["image"].affine[1, 1] < 0) == (side == "right")
    np.testing.assert_allclose(fitted["boxes"][0], bright_box(fitted["image"][2], 0.65), atol=0.6)
    np.testing.assert_allclose(fit.inverse(fitted)["boxes"], [box], atol=1e-4)


def test_without_a_pixel_size_the_breast_fills_the_canvas_undistorted():
    image, canvas = transforms.FitToCanvas((1000, 500))(breast()[0])
    assert image.shape[2] == 500 and image.shape[1] < 1000
    assert canvas.scale[0] == pytest.approx(canvas.scale[1], rel=0.002)


def test_stacks_repeat_the_ends():
    volume = np.arange(6.0)[:, None, None] * np.ones((6, 2, 2))
    assert transforms.StackSlices()(volume, 0)[:, 0, 0].tolist() == [0, 0, 1]
    assert transforms.StackSlicesd(gap=2)({"image": volume, "slice": 4})["image"][:, 0, 0].tolist() == [2, 4, 5]
    assert transforms.StackSlices()(volume[:1], 0).shape == (3, 2, 2)


@pytest.mark.parametrize("seed", range(12))
def test_a_one_pixel_lesion_stays_in_its_box_when_flipped(seed):
    image = np.zeros((3, 11, 7), np.float32)
    image[:, 2, 5] = 1
    flipped, boxes, _ = transforms.RandFlipWithBoxes(transpose=True).set_random_state(seed)(image, [[2, 5, 3, 6]])
    assert boxes.dtype == np.float32 and boxes.tolist() == [bright_box(flipped[1])]


@pytest.mark.parametrize("seed", range(25))
def test_a_crop_holds_the_lesion_and_its_box_fits(seed):
    rows, columns = np.indices((151, 203)) + 0.5
    image = (((rows - 50) / 8) ** 2 + ((columns - 120) / 15) ** 2 < 1)[None].astype(np.float32)
    crop = transforms.RandLesionCropd(size=96, prob=1, zoom=1.5, degrees=180).set_random_state(seed)
    sample = crop({"image": image, "boxes": [[42, 105, 58, 135]]})
    assert sample["image"].shape == (1, 96, 96) and sample["labels"].tolist() == [1]
    np.testing.assert_allclose(sample["boxes"][0], bright_box(sample["image"][0]), atol=1.3)


def test_crops_favour_no_side():
    crop = transforms.RandLesionCrop(64, prob=1).set_random_state(0)
    centres = [box_centres(crop(torch.ones(1, 200, 200), [[95, 95, 105, 105]])[1][0]) for _ in range(300)]
    np.testing.assert_allclose(np.mean(centres, 0), 32, atol=2)


def test_a_lesion_that_is_mostly_cut_off_is_ignored_and_one_outside_is_dropped():
    crop = transforms.RandLesionCrop(32, prob=0).set_random_state(0)
    _, boxes, labels = crop(torch.ones(1, 20, 20), [[-30, 5, 0, 10], [90, 90, 99, 99], [5, 5, 9, 9]])
    assert labels.tolist() == [-1, 1] and boxes.tolist() == [[0, 11, 6, 16], [11, 11, 15, 15]]


def test_the_whole_chain_composes_in_a_monai_pipeline():
    image, box = breast("right")
    pipeline = Compose(
        [
            transforms.ApplyWindowd(),
            transforms.FitToCanvasd(size=(128, 96)),
            transforms.StackSlicesd(),
            transforms.RandFlipWithBoxesd(),
            transforms.SegmentBreastd(),
            transforms.DensityMapd(),
            transforms.NormaliseBreastd(),
        ]
    ).set_random_state(1)
    sample = pipeline({"image": Volume((image * 4000).astype(np.uint16)), "boxes": [box], "slice": 2})
    assert sample["density"].shape == sample["mask"].shape == (1, *sample["image"].shape[1:])
    np.testing.assert_allclose(sample["boxes"][0], bright_box(sample["image"][1], sample["image"].max() / 2), atol=1)
