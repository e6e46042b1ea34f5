import shutil

import pandas as pd
import pytest

from monai_dbt import InputError, io
from monai_dbt.core import Results
from tests.io import dicom_files as files

BOXES = "case,x,y,width,height,slice"


def dataset_in(folder, cases="case,image\na,a.dcm", lesions=BOXES):
    folder.mkdir(exist_ok=True)
    (folder / "cases.csv").write_text(cases)
    (folder / "lesions.csv").write_text(lesions)
    return folder


def test_defaults_are_filled_and_other_columns_kept(tmp_path):
    cases = "case,image,patient,split,labelled,site\n007,images\\a.dcm,,Validation,,north\n8,/b.dcm,p,TRAIN,no,south"
    dataset = io.read_dataset(dataset_in(tmp_path, cases, f"{BOXES},kind\n007,1,2,3,4,0,Mass"))
    assert dataset.cases.to_dict("list") == {
        "case": ["007", "8"],
        "image": [str(tmp_path / "images/a.dcm"), "/b.dcm"],
        "patient": ["007", "p"],
        "split": ["val", "train"],
        "labelled": [True, False],
        "site": ["north", "south"],
    }
    (lesion,) = dataset.lesions.to_dict("records")
    assert (lesion["kind"], lesion["ignore"], pd.isna(lesion["depth"])) == ("mass", False, True)


def test_a_written_dataset_can_be_moved(tmp_path):
    dataset = io.read_dataset(dataset_in(tmp_path / "one", lesions=f"{BOXES},depth,ignore\na,1.5,2,3,4,0,3,true"))
    io.write_dataset(dataset, tmp_path / "one")
    moved = io.read_dataset(shutil.move(tmp_path / "one", tmp_path / "two"))
    assert moved.cases["image"].tolist() == [str(tmp_path / "two/a.dcm")]
    pd.testing.assert_frame_equal(moved.lesions, dataset.lesions)


@pytest.mark.parametrize(
    ("cases", "lesions", "message"),
    [
        ("case,image", BOXES, "lists no cases"),
        ("case,image\na,1\na,2", BOXES, "row 3: the case 'a' is listed twice"),
        ("case,image,split\na,1,dev", BOXES, "row 2: the split 'dev' is not"),
        ("case,image,split\na,1,val\nb,2,", BOXES, "row 3: 'split' is empty"),
        ("case,image,pixel_mm\na,1,0", BOXES, "row 2: 'pixel_mm' must be above 0"),
        ("case,image,patient,split\na,1,p,val\nb,2,p,test", BOXES, "patient 'p' is in the splits val and test"),
        ("case,image,Patient ID,fold\na,1,p,0\nb,2,p,1", BOXES, "patient 'p' is in the folds 0 and 1"),
        ("case,image,split\na,1,val\nb,./1,test", BOXES, "image .* is in the splits val and test"),
        ("case,image\na,1", f"{BOXES}\n{{b}},1,1,1,1,0", "row 2: the case '{b}' is not in cases.csv"),
        ("case,image\n007,1", f"{BOXES}\n7,1,1,1,1,0", "leading zeros"),
        ("case,image,labelled\na,1,false", f"{BOXES}\na,1,1,1,1,0", "not labelled"),
        ("case,image\na,1", f"{BOXES}\na,1,1,0,1,0", "row 2: the box is 0 x 1"),
        ("case,image\na,1", f"{BOXES}\na,1,1,1,1,0\na,1,1,1,1,0", "row 3: this lesion of 'a' is listed twice"),
    ],
)
def test_mistakes_are_named(tmp_path, cases, lesions, message):
    with pytest.raises(InputError, match=message):
        io.read_dataset(dataset_in(tmp_path, cases, lesions))


def test_a_missing_lesion_table_does_not_make_every_case_normal(tmp_path):
    (dataset_in(tmp_path) / "lesions.csv").unlink()
    with pytest.raises(InputError, match=r"lesions\.csv does not exist"):
        io.read_dataset(tmp_path)


def test_boxes_on_another_grid_name_the_row_and_both_sizes(tmp_path):
    files.write(tmp_path / "a.dcm")
    lesions = f"{BOXES}\na,20,30,10,10,4\n\na,25,5,10,10,0\na,1,1,2,2,5"
    dataset = io.read_dataset(dataset_in(tmp_path, "case,image,rows\nb,gone.dcm,\na,a.dcm,80", lesions))
    with pytest.raises(InputError) as raised:
        io.require_sound(dataset.select(["a", "b"]))
    for part in (
        "4 problems",
        "gone.dcm does not exist",
        "row 4, case 'a': the box spans x 25 to 35 and y 5 to 15, outside the image",
        "which is 30 pixels wide and 40 high",
        "row 5, case 'a': the box is on slice 5, outside the image, whose 5 slices are 0 to 4",
        "80 rows are stated, but the image has 40",
    ):
        assert part in str(raised.value)


def test_the_real_datasets_are_sound(real_data):
    dataset = io.read_dataset(real_data / "bcs_dbt_slices")
    io.require_sound(dataset)
    assert (len(dataset), len(dataset.lesions), dataset.cases["patient"].nunique()) == (151, 152, 68)


def results():
    marks = {
        "case": "007",
        "x": 1.25,
        "y": 2.0,
        "width": 3.0,
        "height": 4.0,
        "slice": 5,
        "z": 4,
        "depth": 3,
        "score": 1 / 3,
        "top_sd": 0.5,
    }
    cases = {"case": ["007", "b"], "status": ["ok", "failed"], "reason": ["", "cut,\nshort"], "slices": [9, None]}
    return Results(pd.DataFrame([marks]), pd.DataFrame(cases), {"model": "m"})


def test_results_round_trip(tmp_path):
    io.write_results(results(), tmp_path)
    read = io.read_results(tmp_path)
    pd.testing.assert_frame_equal(read.marks, results().marks)
    pd.testing.assert_frame_equal(read.cases.iloc[:, :4], results().cases)
    assert read.about == {"model": "m"}


@pytest.mark.parametrize("beside", ["notes.csv", "marks.csv"])
def test_results_never_overwrite_a_dataset(tmp_path, beside):
    (tmp_path / beside).write_text(f"{BOXES},score")
    with pytest.raises(InputError, match="Choose another output folder"):
        io.write_results(results(), dataset_in(tmp_path))
    assert len(io.read_dataset(tmp_path)) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("about.json", '{"format_version": 2}', "format version 2"),
        ("about.json", "[", "about.json cannot be read"),
        ("cases.csv", "case,status\n007,fine", "row 2: the status 'fine'"),
        ("marks.csv", f"{BOXES},score\nc,1,1,1,1,0,1", "row 2: the case 'c' is not in cases.csv"),
        ("marks.csv", f"{BOXES},score\n007,1,1,1,1,0,nan", "row 2: 'score' is 'nan'"),
    ],
)
def test_bad_results_are_named(tmp_path, name, text, message):
    io.write_results(results(), tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        io.read_results(tmp_path)
