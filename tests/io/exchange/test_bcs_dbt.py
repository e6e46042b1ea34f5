import numpy as np
import pandas as pd
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.core import Results
from tests.io import dicom_files as files

KEY = ["PatientID", "StudyUID", "View"]
BOX = ["X", "Y", "Width", "Height"]
# view: label, box in the challenge's frame, architectural distortion, stored turned, name of the series folder
STUDY = {
    "rmlo": ("Cancer", (40, 6, 8, 10), 0, False, "100.000000-NA-1"),
    "lmlo": ("Benign", (4, 50, 10, 8), 0, False, "1.2.3.1"),
    "lmlo1": ("Benign", (6, 8, 9, 7), 1, False, "renamed"),
    "lcc": ("Cancer", (3, 5, 12, 9), 0, True, "103.000000-1"),
    "rcc": ("Actionable", None, 0, False, "104.000000-1"),
    "rcc1": ("Normal", None, 0, True, "105.000000-1"),
    "lcc2": ("Normal", None, 0, False, None),
}


def breast(view, box=None, shape=(64, 56)):
    """A slice in the challenge's frame: tissue over half the width, on the view's side, and a bright lesion."""
    image = np.zeros(shape, np.uint16)
    image[:, : shape[1] // 2] = 400
    image = image[:, ::-1].copy() if view[0] == "r" else image
    if box:
        image[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = 700
    return image


@pytest.fixture
def download(tmp_path):
    folder, paths, labels, boxes = tmp_path / "download", [], [], []
    for index, (view, (label, box, distortion, turned, name)) in enumerate(STUDY.items()):
        key = {"PatientID": "DBT-P1", "StudyUID": "DBT-S1", "View": view}
        paths.append(
            key
            | {
                "descriptive_path": f"B/DBT-P1/S/10{index}.000000-1/1-1.dcm",
                "classic_path": f"B/DBT-P1/9/1.2.3.{index}/1-1.dcm",
            }
        )
        labels.append(key | {other: int(other == label) for other in ("Normal", "Actionable", "Benign", "Cancer")})
        if box:
            boxes.append(
                key
                | dict(zip(BOX, box, strict=True))
                | {"Slice": 2, "Class": label.lower(), "AD": distortion, "VolumeSlices": 4}
            )
        if name:
            array = np.stack([breast(view, box if z == 2 else None) for z in range(4)])
            series = f"1.2.3.{index}" if name == "renamed" else "1.2.9"
            path = folder / "B/DBT-P1/S" / name / ("000000.dcm" if index % 2 else "1-1.dcm")
            files.write(
                path, array[:, ::-1, ::-1].copy() if turned else array, SeriesInstanceUID=series, **files.bcs_quirks(4)
            )
    for name, rows in {"file-paths": paths, "labels": labels, "boxes": boxes}.items():
        pd.DataFrame(rows).to_csv(folder / f"BCS-DBT-{name}-train-v2.csv", index=False)
    return folder


def edit_boxes(download, **values):
    path = download / "BCS-DBT-boxes-train-v2.csv"
    table = pd.read_csv(path)
    table.loc[1, list(values)] = list(values.values())
    table.to_csv(path, index=False)


def perfect_results(dataset):
    marks = dataset.lesions[["case", "x", "y", "width", "height", "slice"]]
    return Results(
        marks.assign(z=marks["slice"], depth=1, score=0.5), dataset.cases[["case"]].assign(status="ok", reason="")
    )


def test_boxes_land_on_their_lesions_and_export_back(download, tmp_path, capsys):
    assert main(["import", "bcs-dbt", str(download), "--out", str(tmp_path / "set")]) == 0
    assert "absent from the download: 1 volumes, such as DBT-P1_DBT-S1_lcc2" in capsys.readouterr().out
    dataset = io.read_dataset(tmp_path / "set")
    assert dataset.cases.loc[dataset.cases["turned"], "view"].tolist() == ["lcc", "rcc1"]
    assert dataset.cases.loc[~dataset.cases["labelled"], "view"].tolist() == ["rcc"]
    assert "split" not in dataset.cases
    volumes = {case.id: io.read_case(case).array for case in dataset}
    for lesion in dataset.lesions.itertuples():
        z, y, x = np.nonzero(volumes[lesion.case] == 700)
        assert (lesion.slice, lesion.x, lesion.y, lesion.width, lesion.height) == (
            z[0],
            x.min(),
            y.min(),
            np.ptp(x) + 1,
            np.ptp(y) + 1,
        )

    io.write_results(perfect_results(dataset), tmp_path / "results")
    assert (
        main(["export", "dbtex", str(tmp_path / "set"), str(tmp_path / "results"), "--out", str(tmp_path / "s.csv")])
        == 0
    )
    submission, table = pd.read_csv(tmp_path / "s.csv"), pd.read_csv(download / "BCS-DBT-boxes-train-v2.csv")
    assert submission[[*KEY, *BOX, "Z"]].to_numpy().tolist() == table[[*KEY, *BOX, "Slice"]].to_numpy().tolist()
    dataset.cases.drop(columns=["turned", "rows"], inplace=True)  # a dataset made by hand
    assert (
        io.export_dbtex(dataset, perfect_results(dataset), tmp_path / "s.csv")[BOX].to_numpy().tolist()
        == table[BOX].to_numpy().tolist()
    )


def test_a_submission_that_lacks_a_case_says_so(download, tmp_path, capsys):
    dataset = io.import_bcs_dbt(download).dataset
    io.write_dataset(dataset, tmp_path / "set")
    results = perfect_results(dataset)
    normal = results.cases["case"][~results.cases["case"].isin(results.marks["case"])].index[0]
    name = results.cases["case"][normal]
    io.write_results(type(results)(results.marks, results.cases.drop(normal)), tmp_path / "results")
    folders = [str(tmp_path / "set"), str(tmp_path / "results")]
    assert main(["export", "dbtex", *folders, "--out", str(tmp_path / "s.csv")]) == 1
    assert name in capsys.readouterr().err


def test_the_challenges_centre_is_the_slice_of_best_focus(download, tmp_path):
    dataset = io.import_bcs_dbt(download).dataset
    results = perfect_results(dataset)
    results.marks[["slice", "z", "depth"]] = [[30, 28, 20], [1, 0, 9], [0, 0, 4], [7, 5, 5]]
    table = io.export_dbtex(dataset, results, tmp_path / "s.csv")
    assert table[["Z", "Depth"]].to_numpy().tolist() == [[20, 20], [0, 3], [0, 1], [5, 5]]


def test_policies_for_distortions_and_actionable_volumes(download):
    dataset = io.import_bcs_dbt(download, lesions="masses", actionable="normal").dataset
    assert dataset.lesions.loc[dataset.lesions["ignore"], ["case", "kind"]].to_numpy().tolist() == [
        ["DBT-P1_DBT-S1_lmlo1", "distortion"]
    ]
    assert dataset.cases["labelled"].all()


@pytest.mark.parametrize(("missing", "labelled"), [("boxes", ["rcc1"]), ("labels", ["rmlo", "lmlo", "lmlo1", "lcc"])])
def test_a_missing_table_makes_no_volume_normal(download, missing, labelled):
    (download / f"BCS-DBT-{missing}-train-v2.csv").unlink()
    cases = io.import_bcs_dbt(download).dataset.cases
    assert cases.loc[cases["labelled"], "view"].tolist() == labelled


@pytest.mark.parametrize("name", ["BCS-DBT file-paths-validation.csv", "val_file_paths.csv"])
def test_the_split_comes_from_the_tables_names(download, name):
    (download / "BCS-DBT-file-paths-train-v2.csv").rename(download / name)
    assert set(io.import_bcs_dbt(download).dataset.cases["split"]) == {"val"}


def test_a_truncated_download_is_left_out_by_name(download, tmp_path, capsys):
    path = next(download.glob("**/1.2.3.1/*.dcm"))
    path.write_bytes(path.read_bytes()[:-60])
    command = ["import", "bcs-dbt", str(download), "--out", str(tmp_path / "set")]
    assert main(command) == 1
    assert "Left out DBT-P1_DBT-S1_lmlo:" in capsys.readouterr().err
    assert len(io.read_dataset(tmp_path / "set")) == 5
    assert main(command) == 2  # the tables are there now


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"VolumeSlices": 5}, "VolumeSlices is 5, but the file has 4"),
        ({"Slice": 4}, "on slice 4, .* 4 slices"),
        ({"X": 52}, "x 52 to 62 .* 56 pixels wide"),
    ],
)
def test_a_box_on_another_grid_names_the_row_and_both_sizes(download, values, message):
    edit_boxes(download, **values)
    with pytest.raises(InputError, match=f"row 3: DBT-P1_DBT-S1_lmlo: .*{message}"):
        io.import_bcs_dbt(download)


def test_a_box_on_background_is_warned_of(download, caplog):
    edit_boxes(download, X=44)
    io.import_bcs_dbt(download)
    assert [record.message.rpartition(", ")[2] for record in caplog.records] == [
        "row 3: DBT-P1_DBT-S1_lmlo: the box lies on background."
    ]


def test_the_real_training_tables(real_data, tmp_path):
    tables = {name: next((real_data / "bcs_dbt_tables").glob(f"*{name}*")) for name in ("paths", "labels", "boxes")}
    boxes = pd.read_csv(tables["boxes"])
    volumes = boxes.drop_duplicates(KEY).merge(pd.read_csv(tables["paths"]), on=KEY)
    streams = {side: files.ENCODERS[uid.JPEG2000Lossless](breast(side, shape=(2457, 1996))) for side in "lr"}
    header = files.build(np.zeros((1, 1, 1), np.uint16), Rows=2457, Columns=1996, **files.bcs_quirks(1))
    for index, volume in enumerate(volumes.itertuples()):
        side = "r" if index % 7 == 0 else volume.View[0]
        header.NumberOfFrames, header.PixelData = (
            volume.VolumeSlices,
            encapsulate([streams[side]] * volume.VolumeSlices),
        )
        files.save(
            header, tmp_path / "-NA-".join(volume.descriptive_path.removesuffix("/1-1.dcm").rsplit("-", 1)) / "1-1.dcm"
        )

    found = io.import_bcs_dbt(tmp_path, **tables, lesions="masses")
    lesions = found.dataset.lesions
    masses = lesions[~lesions["ignore"]]
    assert (len(lesions), lesions["case"].nunique(), len(masses), masses["case"].nunique()) == (224, 200, 147, 132)
    assert (len(found.absent), found.failed) == (2396, {})
    assert found.dataset.cases["turned"].sum() == volumes["View"][::7].str.startswith("l").sum() > 0
    submission = io.export_dbtex(found.dataset, perfect_results(found.dataset), tmp_path / "s.csv")
    assert submission[[*KEY, *BOX, "Z"]].to_numpy().tolist() == boxes[[*KEY, *BOX, "Slice"]].to_numpy().tolist()
