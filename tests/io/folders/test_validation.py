import shutil

import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError, io
from monai_dbt.engines.workflows.checking import check_dataset
from tests.io import dicom_files as files

BOXES = "case,x,y,width,height,slice"


def dataset_in(folder, cases, lesions=""):
    (folder / "cases.csv").write_text(cases)
    (folder / "lesions.csv").write_text(f"{BOXES}\n{lesions}")
    return io.read_dataset(folder)


def test_overhanging_boxes_are_clipped_and_counted(tmp_path, caplog):
    files.write(tmp_path / "a.dcm")  # 30 wide and 40 high
    dataset = dataset_in(tmp_path, "case,image\na,a.dcm", "a,-3,2,10,10,0\na,22,33,10,10,1\na,1.1,2.2,3.3,4.4,2")
    boxes = io.require_sound(dataset).lesions[["x", "y", "width", "height"]].to_numpy().tolist()
    assert boxes == [[0, 2, 7, 10], [22, 33, 8, 7], [1.1, 2.2, 3.3, 4.4]]
    check = check_dataset(tmp_path, tmp_path / "sheet.png")
    assert not check.problems
    for text in (caplog.text, check.warnings[0]):
        assert "2 of 3 boxes overhang the edge of their image, by up to 3 pixels" in text
    with pytest.raises(InputError, match="outside the image"):
        io.require_sound(dataset_in(tmp_path, "case,image\na,a.dcm", "a,24,34,10,10,0"))


@pytest.mark.parametrize("part", ["split\na,a,train\nb,{},test", "fold\na,a,0\nb,{},1"])
@pytest.mark.parametrize("other", ["copy", "link", "sub/../a"])
@pytest.mark.parametrize("series", [False, True])
def test_one_image_in_two_parts_is_a_problem_under_any_name(tmp_path, part, other, series):
    files.write_series(tmp_path / "a", files.noise()) if series else files.write(tmp_path / "a")
    (shutil.copytree if series else shutil.copy)(tmp_path / "a", tmp_path / "copy")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    (tmp_path / "sub").mkdir()
    with pytest.raises(InputError, match="'a' and 'b' are the same image"):
        io.require_sound(dataset_in(tmp_path, "case,image," + part.format(other)))
    assert "are the same image" in check_dataset(tmp_path, tmp_path / "sheet.png").problems[0]


def test_images_that_differ_in_one_voxel_are_no_copies(tmp_path):
    array = np.zeros((8, 200, 200), np.uint16)
    for name in "ab":
        array[7, 150, 150] += 1
        np.save(tmp_path / f"{name}.npy", array)
    assert len(io.require_sound(dataset_in(tmp_path, "case,image,split\na,a.npy,train\nb,b.npy,test"))) == 2


def test_negatives_are_read_checked_and_written(tmp_path):
    files.write(tmp_path / "a.dcm")
    (tmp_path / "negatives.csv").write_text(f"{BOXES},score\na,1,2,3,4,9,0.5")
    dataset = dataset_in(tmp_path, "case,image\na,a.dcm")
    with pytest.raises(InputError, match=r"negatives\.csv, case 'a': the box is on slice 9"):
        io.require_sound(dataset)
    io.write_dataset(dataset, tmp_path / "again")
    pd.testing.assert_frame_equal(io.read_dataset(tmp_path / "again").negatives, dataset.negatives)
    (tmp_path / "negatives.csv").write_text(f"{BOXES}\nb,1,2,3,4,0")
    with pytest.raises(InputError, match=r"negatives\.csv, row 2: the case 'b' is not in cases\.csv"):
        io.read_dataset(tmp_path)
