import gzip

import numpy as np
import pytest

from monai_dbt import io
from monai_dbt.core import InputError
from monai_dbt.data import simulate_phantom


def labelled_breast():
    """Fat between paddles, in 0.4 mm voxels, with a mass of 6 mm and one thin spicule."""
    z, y, x = np.indices((60, 120, 70))
    labels = ((y - 60) ** 2 / 50**2 + x**2 / 60**2 < 1).astype(np.uint8)
    labels[(z - 21) ** 2 + (y - 45) ** 2 + (x - 20) ** 2 < 7.5**2] = labels[21, 45, 20:40] = 200
    labels[:5] = labels[-5:] = 50
    return labels


def test_a_mass_gets_a_box_without_its_spicule_and_shows_there(tmp_path):
    dataset = simulate_phantom(tmp_path, labelled_breast(), 0.4, system="siemens")
    assert dataset.lesions[["x", "y", "width", "height", "slice"]].to_numpy().tolist() == [[13, 38, 15, 15, 6]]
    volume = io.read_case(next(iter(dataset))).array
    assert volume.shape == (20, 120, 70)
    assert volume[6, 41:50, 16:25].mean() > volume[6, 71:80, 16:25].mean() + 150


def test_unknown_labels_and_impossible_voxels_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"labels \[7\]"):
        simulate_phantom(tmp_path, np.where(labelled_breast() == 1, 7, 0), 0.4)
    with pytest.raises(InputError, match="not a compressed breast"):
        simulate_phantom(tmp_path, labelled_breast(), 40)


def test_the_victre_phantom_has_one_mass(real_data, tmp_path):
    raw = gzip.decompress((real_data / "victre" / "pcl_1.raw.gz").read_bytes())
    labels = np.frombuffer(raw, np.uint8).reshape(258, 539, 331)
    (box,) = simulate_phantom(tmp_path, labels, 0.2, system="ge", pixel_mm=0.8).lesions.itertuples()
    z, y, x = np.argwhere(labels == 200).mean(axis=0) * 0.2
    assert (box.slice + 0.5, (box.y + box.height / 2) * 0.8, (box.x + box.width / 2) * 0.8) == pytest.approx(
        (z, y, x), abs=0.8
    )
