"""An off-centre blob in a non-square, anisotropic volume passes through readers, transforms, detector and writer."""

import itk
import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from monai_dbt import engines, io, metrics
from monai_dbt.core import Case
from monai_dbt.data import Preparation
from monai_dbt.detectors import Inference, SlicewiseDetector

SPACING = (2.0, 0.2, 0.3)
BLOB = {"x": 112, "y": 60, "width": 20, "height": 36, "slice": 7}


class BlobFinder(torch.nn.Module):
    """Keeps the networks' contract: boxes what is bright in the middle channel."""

    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, images):
        candidates = torch.zeros(len(images), 9, 1)
        for image, candidate in zip(images[:, 1], candidates[..., 0], strict=True):
            if image.max() > self.level:
                bright = torch.nonzero(image > (image.max() + image[image > image.min()].median()) / 2).float()
                candidate[:2], candidate[2:4] = bright.amin(0), bright.amax(0) + 1
                candidate[4] = image.max() / 50
                # Each edge's spread is its distance from the brightest pixel, so it must follow every flip.
                peak = torch.nonzero(image == image.max()).float().mean(0) + 0.5
                candidate[5:] = (candidate[:4] - peak.repeat(2)).abs()
        return candidates


def volume():
    rows, columns = np.indices((230, 170))
    array = np.repeat(300 * (((rows - 120) / 95) ** 2 + ((169 - columns) / 110) ** 2 < 1)[None], 24, 0)
    for z, value in zip(range(5, 10), (800, 900, 1000, 900, 800), strict=True):
        array[z, 60:96, 112:132] = value
        array[z, 63:69, 114:118] = value + 20
    return array.astype(np.uint16)


def write_dicom(folder):
    io.write_tomosynthesis(folder / "v.dcm", volume(), SPACING, (0, 1023), io.Exam("rcc", {}))
    return folder / "v.dcm"


def write_nifti(folder):
    nibabel.save(nibabel.Nifti1Image(volume().T, np.diag([*SPACING[::-1], 1])), folder / "v.nii.gz")
    return folder / "v.nii.gz"


def write_metaimage(folder):
    image = itk.image_from_array(volume())
    image.SetSpacing(SPACING[::-1])
    itk.imwrite(image, folder / "v.mha")
    return folder / "v.mha"


def write_numpy(folder):
    np.save(folder / "v.npy", volume())
    return folder / "v.npy"


def write_pictures(folder):
    (folder / "v").mkdir()
    for z, image in enumerate(volume()):
        Image.fromarray(image).save(folder / "v" / f"{z}.png")
    return folder / "v"


@pytest.mark.parametrize("write", [write_dicom, write_nifti, write_metaimage, write_numpy, write_pictures])
@pytest.mark.parametrize(
    ("preparation", "inference"),
    [
        (Preparation(size=(256, 192)), Inference()),
        (Preparation(pixel_mm=0.25, context_mm=4), Inference(merge="fusion", flips=True)),
    ],
)
def test_the_blob_lands_on_itself(tmp_path, write, preparation, inference):
    image = write(tmp_path)
    bare = write in (write_numpy, write_pictures)
    case = Case("007", image, pixel_mm=0.2 if bare else None, slice_mm=SPACING[0] if bare else None)
    detector = SlicewiseDetector(BlobFinder(), preparation, inference)
    engines.predict_cases(detector, [case], tmp_path / "results")
    results = io.read_results(tmp_path / "results")

    (mark,) = results.marks.to_dict("records")
    assert mark["case"] == "007" and mark["slice"] == 7 and (mark["z"], mark["depth"]) == (5, 5)
    assert {name: mark[name] for name in BLOB} == pytest.approx(BLOB, abs=1.5)
    assert [mark[f"{edge}_sd"] for edge in ("top", "left", "bottom", "right")] == pytest.approx([6, 4, 30, 16], abs=2.5)

    (tmp_path / "cases.csv").write_text(f"case,image\n007,{image.name}\n")
    (tmp_path / "lesions.csv").write_text(f"case,{','.join(BLOB)}\n007,{','.join(map(str, BLOB.values()))}\n")
    for rule in ("centre", "dbtex", "iou"):
        assert metrics.evaluate(io.read_dataset(tmp_path), results, rule, bootstrap=0).mean_sensitivity == 1
