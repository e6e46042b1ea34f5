"""The transforms, losses and inferer inside MONAI's own pipeline, with none of our engines."""

import nibabel
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor, PersistentDataset, decollate_batch
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.transforms import Compose, Flipd, Invertd, LoadImaged, ScaleIntensityd, Spacingd, SpatialCropd

from monai_dbt import InputError, data, detectors, io, losses, networks, transforms
from monai_dbt.core import Case

SPACING = (2.0, 0.5, 0.75)


def write_blob(path, row=30, column=62, z=4):
    """A breast against the right edge of a (9, 120, 90) volume, with an off-centre blob, and the blob's entry."""
    slices, rows, columns = np.indices((9, 120, 90))
    array = (((rows - 62) / 52) ** 2 + ((columns - 90) / 60) ** 2 < 1) * np.random.default_rng(0).normal(0.3, 0.03, 1)
    array = array * np.random.default_rng(row).uniform(0.8, 1.2, array.shape)
    array[(abs(slices - z) < 2) & (abs(rows - row + 0.5) < 9) & (abs(columns - column + 0.5) < 6)] = 0.58
    nibabel.save(nibabel.Nifti1Image(array.T.astype(np.float32), np.diag([*SPACING[::-1], 1])), path)
    return {"image": str(path), "boxes": [[row - 9, column - 6, row + 9, column + 6]], "slice": z}


def bright_box(image):
    rows, columns = np.nonzero(np.asarray(image) > 0.8)
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


def load():
    return LoadImaged("image", reader=io.DBTReader(), ensure_channel_first=True)


@pytest.fixture
def blob(tmp_path):
    return write_blob(tmp_path / "blob.nii.gz")


def moves(**crop):
    steps = [load(), transforms.FitToCanvasd(pixel_mm=0.6), transforms.StackSlicesd(context_mm=4)]
    return Compose(
        [*steps, transforms.RandLesionCropd(size=64, prob=1, **crop), transforms.RandFlipWithBoxesd(transpose=True)]
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_blob_and_its_box_come_back_by_either_way_to_invert(blob, seed):
    pipeline = moves(zoom=1.3).set_random_state(seed)
    sample = pipeline(blob)
    assert isinstance(sample["image"], MetaTensor) and sample["image"].shape == (3, 64, 64)
    assert sample["image"][1].max() > 0.8 > sample["image"][0].max()  # 4 mm away is two slices, outside the blob.
    np.testing.assert_allclose(sample["boxes"][0], bright_box(sample["image"][1]), atol=1.2)
    predicted = sample | {"found": MetaTensor(sample["boxes"].as_tensor()), "heat": sample["image"][1:2].clone()}
    by_image = Invertd(["found", "heat"], pipeline, orig_keys="image")(predicted)
    by_own_record = Invertd(["image", "boxes"], pipeline)(sample)
    plain_boxes = pipeline.inverse(sample | {"boxes": sample["boxes"].tolist()})
    for image, boxes in [(by_image["heat"], by_image["found"])] + [
        (each["image"], each["boxes"]) for each in (by_own_record, plain_boxes)
    ]:
        assert image.shape == (1, 9, 120, 90) and image[0].amax((1, 2)).argmax() == 4
        np.testing.assert_allclose(image.affine, np.diag([*SPACING, 1]), atol=1e-6)
        np.testing.assert_allclose(boxes, blob["boxes"], atol=1e-3)
        np.testing.assert_allclose(bright_box(image[0, 4]), blob["boxes"][0], atol=1)


def test_the_affine_keeps_the_blob_in_its_place_in_the_breast(blob):
    sample = moves(zoom=1.4, degrees=40).set_random_state(0)(blob)
    centre = (sample["boxes"][0, :2] + sample["boxes"][0, 2:]).numpy() / 2 - 0.5
    np.testing.assert_allclose(sample["image"].affine.numpy() @ [*centre, 0, 1], [8, 14.75, 46.125, 1], atol=1e-3)


def test_masks_and_missing_keys(blob):
    loaded = load()(blob)
    loaded["mask"] = (loaded["image"] > 0.8).float()
    fit = transforms.FitToCanvasd(
        ["image", "mask", "absent"], pixel_mm=0.6, mode=("bilinear", "nearest", "nearest"), allow_missing_keys=True
    )
    fitted = fit(loaded)
    assert fitted["mask"].unique().tolist() == [0, 1] and fitted["image"].pixdim == pytest.approx(
        (2, 0.6, 0.6), abs=0.01
    )
    np.testing.assert_allclose(bright_box(fitted["mask"][0, 4]), fitted["boxes"][0], atol=0.6)
    for kind in (name for name in transforms.__all__ if name.endswith("d")):
        extra = {"size": 32} if "Crop" in kind else {}
        assert getattr(transforms, kind)(keys="absent", allow_missing_keys=True, **extra)({"a": 1}) == {"a": 1}
        with pytest.raises(KeyError):
            getattr(transforms, kind)(keys="absent", **extra)({"a": 1})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([LoadImaged("image", reader=io.DBTReader()), transforms.StackSlicesd()], "without a channel"),
        (
            [LoadImaged("image", ensure_channel_first=True), transforms.FitToCanvasd()],
            "slices come last",
        ),
        ([load(), transforms.DensityMapd()], "Stack it first"),
        ([load(), transforms.StackSlicesd(), transforms.StackSlicesd()], "already a stack"),
        ([load(), lambda each: each | {"slice": 9}, transforms.StackSlicesd()], "slices 0 to 8"),
        ([load(), lambda each: each | {"image": each["image"][None]}, transforms.NormaliseBreastd()], r"\(1, 1, 9"),
        ([load(), lambda each: each | {"boxes": [[1, 2, 3, 4, 5, 6]]}, transforms.FitToCanvasd()], r"\(1, 6\)"),
        (
            [load(), transforms.FitToCanvasd(), ScaleIntensityd("image", 0, 255), transforms.NormaliseBreastd()],
            "rescaled",
        ),
        ([transforms.FitToCanvasd()], "Load it first"),
    ],
)
def test_a_wrong_shape_is_an_error(blob, steps, message):
    with pytest.raises(InputError, match=message):
        for step in steps:
            blob = step(blob)


def test_a_volume_without_a_spacing_is_refused(blob, tmp_path):
    np.save(tmp_path / "bare.npy", io.read_volume(blob["image"]).array)
    with pytest.raises(InputError, match="pixel_mm"):
        transforms.FitToCanvasd(pixel_mm=0.4)(load()({"image": tmp_path / "bare.npy"}))


@pytest.mark.parametrize("options", [{}, {"track_meta": True, "weights_only": False}])
def test_a_persistent_dataset_serves_the_same_sample_from_disk(blob, tmp_path, options, recwarn):
    steps = [load(), transforms.FitToCanvasd(pixel_mm=0.6), transforms.RandFlipWithBoxesd(prob=1)]
    pipeline = Compose([*steps, transforms.StackSlicesd(context_mm=4), transforms.NormaliseBreastd()])
    dataset = PersistentDataset([blob], pipeline, tmp_path / "cache", **options)
    first, second = (next(iter(DataLoader(dataset))) for _ in range(2))
    torch.testing.assert_close(first["image"].as_tensor(), second["image"].as_tensor())
    assert not [each for each in recwarn if "Corrupt" in str(each.message)]
    if options:
        np.testing.assert_allclose(pipeline.inverse(decollate_batch(second)[0])["boxes"], blob["boxes"], atol=1e-3)


def test_the_transforms_give_what_training_and_prediction_stream(tiny_cohort):
    path, preparation = tiny_cohort / "images" / "sim0-00002.dcm", data.Preparation(pixel_mm=1.1, context_mm=3)
    steps = [load(), transforms.FitToCanvasd(pixel_mm=1.1), transforms.StackSlicesd(context_mm=3)]
    sample = Compose([*steps, transforms.NormaliseBreastd()])({"image": path, "slice": 7})
    streamed = data.prepare_volume(io.open_volume(path), preparation)
    np.testing.assert_allclose(sample["image"], streamed.tissue.normalise(streamed.stacks(7)), atol=0.01)


def test_a_detector_from_monais_own_parts_finds_the_blob(tmp_path):
    places = [(30, 62), (60, 50), (90, 70), (75, 78)]
    entries = [write_blob(tmp_path / f"{row}.nii.gz", row, column) for row, column in places]
    fit = [load(), transforms.FitToCanvasd(pixel_mm=0.6)]
    flat = [transforms.StackSlicesd(), transforms.RandFlipWithBoxesd()]
    training = Compose([*fit, *flat, transforms.DensityMapd(), transforms.NormaliseBreastd()]).set_random_state(0)
    torch.manual_seed(0)
    loader = DataLoader(CacheDataset(entries, training, progress=False), batch_size=4, collate_fn=data.collate_slices)
    small = {"channels": 16, "tower_depth": 1, "freeze_stem": False, "freeze_norm": False, "group_norm": False}
    network = networks.build_network(backbone="lcnet_035", weights="random", top_down=True, **small)
    SupervisedTrainer(
        torch.device("cpu"),
        100,
        loader,
        network,
        torch.optim.AdamW(network.parameters(), 4e-3),
        losses.CUNetLoss(),
        prepare_batch=lambda batch, device, non_blocking: (batch["image"], batch),
        inferer=lambda images, network: network.dense_output(images),
    ).run()

    unseen = write_blob(tmp_path / "unseen.nii.gz", 45, 68, z=5)
    (top, left, bottom, right), one_slice = (
        unseen["boxes"][0],
        Compose([*fit, transforms.StackSlicesd(), transforms.NormaliseBreastd()]),
    )
    sample = one_slice(unseen)
    with torch.no_grad():
        candidates = network.eval()(data.collate_slices([sample])["image"])[0].T
    sample["pred"] = MetaTensor(candidates[candidates[:, 4].argmax(), None, :4])
    box = Invertd("pred", one_slice, orig_keys="image")(sample)["pred"][0]
    assert top < (box[0] + box[2]) / 2 < bottom and left < (box[1] + box[3]) / 2 < right

    inference, preparation = detectors.Inference(merge="fusion", flips=True), data.Preparation(pixel_mm=0.6)
    ours = detectors.SlicewiseDetector(network, preparation, inference)
    expected = ours.predict(Case("blob", tmp_path / "unseen.nii.gz")).drop(columns="case")
    assert top < expected["y"][0] + expected["height"][0] / 2 < bottom and abs(expected["slice"][0] - 5) <= 1
    np.testing.assert_allclose(ours.predict(load()(unseen)["image"]).drop(columns="case"), expected, atol=1e-4)
    for extra in ([], [transforms.NormaliseBreastd()], [Flipd("image", 1)]):
        evaluator = SupervisedEvaluator(
            torch.device("cpu"),
            DataLoader(CacheDataset([{"image": unseen["image"]}], Compose([*fit, *extra]), progress=False)),
            network,
            inferer=detectors.SlicewiseInferer(inference),
            postprocessing=transforms.MergeInDepthd(inference=inference),
        )
        evaluator.run()
        best = evaluator.state.output[0]["pred"].iloc[0]
        np.testing.assert_allclose(best, expected.iloc[0], atol=4 if extra and type(extra[0]) is Flipd else 0.05)


class Brightest(torch.nn.Conv2d):
    """One small box at the centre of the middle slice's bright pixels, scored by their number."""

    def __init__(self):
        super().__init__(1, 1, 1)

    def forward(self, images):
        rows = []
        for image in images[:, 1]:
            bright = torch.nonzero(image > 2.5).float()
            centre = bright.mean(0) + 0.5 if len(bright) else torch.ones(2)
            rows.append(torch.cat([centre - 4, centre + 4, torch.tensor([min(len(bright) / 500, 1)]), torch.zeros(4)]))
        return torch.stack(rows)[..., None]


@pytest.mark.parametrize(
    "move",
    [
        Flipd("image", 1),
        Flipd("image", 0),
        Spacingd("image", (1, 0.7, 0.6)),
        SpatialCropd("image", roi_start=(1, 8, 20), roi_end=(9, 120, 90)),
    ],
    ids=["rows", "slices", "spacing", "crop"],
)
def test_marks_come_back_through_monais_own_spatial_transforms(tmp_path, move):
    path, inference = write_blob(tmp_path / "blob.nii.gz", z=5)["image"], detectors.Inference(merge="fusion")
    model = detectors.SlicewiseDetector(Brightest(), data.Preparation(pixel_mm=0.6), inference)
    steps = Compose([load(), move, transforms.FitToCanvasd(pixel_mm=0.6)])
    parts = (Brightest(), detectors.SlicewiseInferer(inference), transforms.MergeInDepthd(inference=inference))
    for marks in (
        detectors.pipeline_detector(model, steps, *parts).predict(path),
        model.predict(steps({"image": path})["image"]),
    ):
        best = marks.iloc[0]
        centre = (best["slice"], best["y"] + best["height"] / 2, best["x"] + best["width"] / 2)
        assert centre == pytest.approx((5, 30, 62), abs=0.7)


def test_a_nested_loading_step_still_gets_the_datasets_spacing(tmp_path):
    write_blob(path := tmp_path / "blob.nii.gz", z=5)
    inference = detectors.Inference(merge="fusion")
    model = detectors.SlicewiseDetector(Brightest(), data.Preparation(pixel_mm=0.6), inference)
    steps = Compose([Compose([load(), Flipd("image", 1)]), transforms.FitToCanvasd(pixel_mm=0.6)])
    parts = (Brightest(), detectors.SlicewiseInferer(inference), transforms.MergeInDepthd(inference=inference))
    marks = detectors.pipeline_detector(model, steps, *parts).detect(Case("blob", path, pixel_mm=1.2)).marks
    assert marks["width"][0] == pytest.approx(8 * 0.6 / 1.2, abs=0.1)  # The network's box is 8 pixels of the canvas.


def test_a_coarse_map_is_not_inverted_to_a_wrong_place(blob):
    fit = transforms.FitToCanvas(pixel_mm=0.6)
    with pytest.raises(InputError, match="resize it"):
        fit.inverse(fit(load()(blob)["image"])[..., ::8, ::8])


@pytest.mark.parametrize("label", [0, 2])
def test_any_class_of_monais_is_a_lesion(blob, label):
    network = networks.build_network(architecture="fcos", backbone="lcnet_035", channels=16, weights="random")
    batches = [data.collate_slices([moves().set_random_state(0)(blob | {"labels": [each]})]) for each in (1, label)]
    output = network.dense_output(batches[0]["image"])
    expected = losses.CUNetLoss()(output, batches[0])
    assert expected["box"] > 0 and losses.CUNetLoss()(output, batches[1]) == expected
    assert losses.CUNetLoss()(output, batches[0]["boxes"], torch.tensor([[label]])) == expected
