import numpy as np
from PIL import Image, ImageColor

from monai_dbt.cli.main import main
from monai_dbt.engines import check_dataset
from monai_dbt.reporting import contact_sheet
from monai_dbt.reporting.drawing import RED, YELLOW
from tests.io import dicom_files as files

BOXES = "case,x,y,width,height,slice"


def write_breast(path):
    array = np.zeros((5, 80, 60), np.uint16)
    array[:, :, :30] = 300
    array[3, 10:20, 6:22] = 1023
    files.write(path, array)


def extent(picture, colour):
    rows, columns = np.nonzero((picture == colour).all(axis=2))
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


def test_a_sound_dataset_is_counted_and_its_box_drawn_around_the_lesion(tmp_path):
    for name in "abc":
        write_breast(tmp_path / f"{name}.dcm")
    (tmp_path / "cases.csv").write_text(
        "case,image,patient,split,labelled\na,a.dcm,p,train,\nb,b.dcm,p,train,\nc,c.dcm,q,test,no"
    )
    (tmp_path / "lesions.csv").write_text(f"{BOXES}\na,6,10,16,10,3")
    check = check_dataset(tmp_path, tmp_path / "sheet.png")
    assert check.problems == check.warnings == []
    assert check.counts.to_numpy().tolist() == [[1, 2, 1, 1, 0, 1, 0], [1, 1, 0, 0, 1, 0, 0], [2, 3, 1, 1, 1, 1, 0]]
    assert check.sizes["median"].tolist() == [16, 3.2]
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))[: contact_sheet.SIDE + contact_sheet.GAP]
    for half in np.array_split(sheet, 2, axis=1):
        np.testing.assert_allclose(extent(half, ImageColor.getrgb(YELLOW)), extent(half, (255, 255, 255)), atol=5)


def test_all_problems_are_listed_at_once(tmp_path, capsys):
    for name in ("a", "b", "cut"):
        write_breast(tmp_path / f"{name}.dcm")
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "cut.dcm").read_bytes()[:-99])
    files.write(tmp_path / "blank.dcm", np.zeros((5, 9, 9), np.uint16))
    rows = ["a,a.dcm,p,train", "b,b.dcm,p,test", *(f"{name},{name}.dcm,,val" for name in ("cut", "blank", "gone"))]
    (tmp_path / "cases.csv").write_text("\n".join(["case,image,patient,split", *rows]))
    (tmp_path / "lesions.csv").write_text(f"{BOXES}\na,six,1,1,1,0\na,500,1,20,5,9\nz,1,1,1,1,0\nb,40,10,9,9,0")
    assert main(["check", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert "row 5, case 'b': the box lies on background" in printed.out
    causes = [
        "Problems: 7",
        "row 2: 'x' is 'six'",
        "row 3, case 'a': the box spans",
        "row 4: the case 'z'",
        "patient 'p'",
    ]
    for cause in [*causes, "cut.dcm is truncated", "blank.dcm is blank", "gone.dcm does not exist"]:
        assert cause in printed.err
    assert (np.asarray(Image.open(tmp_path / "out/contact_sheet.png")) == ImageColor.getrgb(RED)).all(axis=2).any()


def test_many_lesions_go_on_several_sheets(tmp_path):
    write_breast(tmp_path / "a.dcm")
    (tmp_path / "cases.csv").write_text("case,image\na,a.dcm")
    (tmp_path / "lesions.csv").write_text("\n".join([BOXES, *(f"a,1,{y},5,5,0" for y in range(51))]))
    assert [path.name for path in check_dataset(tmp_path, tmp_path / "s.png").sheets] == ["s.png", "s-2.png"]
