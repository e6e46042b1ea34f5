import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.data.simulation.mock_export import write_mock_export
from monai_dbt.io.dicom import pixels
from tests.io import dicom_files as files

VIEWS = ("lcc", "lmlo", "rcc", "rmlo")
NAMES = {1: "Quixley^Hester", 2: "Zebedee^Ottilie", 3: "Yarrow^Edith"}


class Hospital:
    """Patient ``p``'s exam ``e`` has the study ``1.p.e``, and the series ``1.p.e.v`` with ``v`` as in ``VIEWS``."""

    def __init__(self, folder):
        self.folder, self.export, self.masks, self.out = (folder / name for name in ("", "export", "masks", "set"))
        self.masks.mkdir()

    def exam(self, patient, exam=1, views=VIEWS, export=None, **attributes):
        for view in views:
            series = f"1.{patient}.{exam}.{VIEWS.index(view)}"
            header = {
                "PatientName": NAMES[patient],
                "PatientID": f"0077{patient}",
                "AccessionNumber": f"ACC{patient}{exam}",
                "StudyDate": f"202{exam}0305",
                "StudyInstanceUID": f"1.{patient}.{exam}",
                "SeriesInstanceUID": series,
                "SOPInstanceUID": f"{series}.9",
                "ImageLaterality": view[0].upper(),
                "ViewPosition": view[1:].upper(),
            }
            files.write((export or self.export) / NAMES[patient] / f"{exam}/{view}.dcm", **header | attributes)

    def mask(self, name, *corners):
        mask = np.zeros((5, 40, 30), np.uint8)
        for x, y in corners:
            mask[1:4, y : y + 8, x : x + 8] = 1
        (path := self.masks / f"{name}.nii").parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(mask.T, np.eye(4)), path)

    def run(self, table=None, export=None, **options):
        if table:
            (self.folder / "table.csv").write_text(table)
        masks = [self.masks] if any(self.masks.iterdir()) else []
        self.done = io.import_dicom(
            export or self.export, self.out, masks, table and self.folder / "table.csv", **options
        )
        return self.done.dataset.cases.set_index("series_uid").sort_index()

    def boxes(self):
        dataset = io.read_dataset(self.out)
        return sorted(dataset.lesions.merge(dataset.cases, on="case")[["series_uid", "x", "y"]].to_numpy().tolist())

    def edit(self, name, change):
        table = pd.read_csv(self.out / name, dtype=str)
        change(table).to_csv(self.out / name, index=False, sep=";")


@pytest.fixture
def hospital(tmp_path):
    hospital = Hospital(tmp_path)
    hospital.exam(1)
    hospital.exam(2)
    return hospital


def test_an_export_becomes_pseudonymous_unlabelled_cases_and_no_pixel_is_decoded(hospital, monkeypatch, capsys):
    monkeypatch.delattr(pixels, "decode_frame")
    hospital.exam(1, 2, ["rcc"])
    files.write_single(hospital.export / "ffdm", files.noise()[0])
    cut = hospital.export / NAMES[2] / "1/rmlo.dcm"
    cut.write_bytes(cut.read_bytes()[:-99])
    hospital.mask("1.1.1.0", (3, 4))
    hospital.mask("1.1.1.1")
    hospital.mask(f"{NAMES[1]}/left", (3, 4))
    (table := hospital.folder / "t.csv").write_text("MRN,Patient name,Date of birth,Density\n771,Hester Quixley,1950,C")
    command = ["import", "dicom", hospital.export, "--out", hospital.out, "--annotations", hospital.masks]
    assert main([*map(str, command), "--table", str(table)]) == 1
    printed, cases = capsys.readouterr(), io.read_dataset(hospital.out).cases.set_index("series_uid").sort_index()
    assert "Skipped 1 x a 2D mammogram" in printed.out and "rmlo.dcm is truncated" in printed.err
    assert (cases["side"].str[0] + cases["view"]).tolist() == [*VIEWS, "rcc", *VIEWS[:3]]
    assert cases.groupby("patient", sort=False)["study"].agg(["size", "nunique"]).to_numpy().tolist() == [
        [5, 2],
        [3, 1],
    ]
    assert cases["labelled"].tolist() == [True, True] + [False] * 6  # an empty mask says that someone has looked
    assert cases["Density"].fillna("").tolist() == ["C"] * 5 + [""] * 3
    shown = (
        printed.out + printed.err + cases.drop(columns="image").to_csv() + (hospital.out / "imported.json").read_text()
    )
    assert not any(word in shown for word in ("Quixley", "Hester", "Zebedee", "00771", "ACC1"))
    assert main(["import", "dicom", str(hospital.masks), "--out", str(hospital.folder / "none")]) == 2


def test_ids_do_not_depend_on_what_else_is_exported(hospital, tmp_path):
    both = hospital.run()
    alone = io.import_dicom(hospital.export / NAMES[2], tmp_path / "other").dataset.cases
    assert alone["case"].tolist() == both["case"].tolist()[4:]


def test_what_cannot_be_placed_is_named_and_the_rest_goes_on(hospital):
    hospital.exam(2, views=["lmlo"], SeriesInstanceUID="1.2.1.0")
    for name in ("1.1.1.0", "1.9.9.9", "1.2.1.0", "1.1.1.2/1.1.1.3"):
        hospital.mask(name, (3, 4))
    (hospital.masks / "boxes.csv").write_text(
        "uid,x,y,width,height,slice\n1.1.1.1,1,2,3,4,0\n1.8.8,1,2,3,4,0\n1.2.1.2,1,2,3,4,7"
    )
    cases = hospital.run(unannotated="normal")
    assert hospital.boxes() == [["1.1.1.0", 3, 4], ["1.1.1.1", 1, 2]]
    causes = [
        "1.2.1.0.nii: it fits 2 volumes",
        "1.9.9.9.nii: neither its name nor its folder's",
        "row 3: no imported volume has the UID 1.8.8",
        "row 4: the box is on slice 7",
        "1.1.1.3.nii: it fits 2 volumes",
    ]
    assert all(cause in problem for cause, problem in zip(causes, hospital.done.problems, strict=True))
    assert cases.index[cases["labelled"]].tolist() == ["1.1.1.0", "1.1.1.1", "1.2.1.3"]


@pytest.mark.parametrize(
    "table",
    [
        "PatientID,Side,Pathology\n00771,L,IDC\n00771,R,normal",
        "Results 2021\n\nmrn;Laterality;Diagnosis;Study\n771;left;IDC;A\n771;Right;normal;A",
        "Accession number,View,Histology\nacc11,LCC,IDC\nACC11,L MLO,IDC\nACC11,RCC,normal\nACC11,RMLO,normal",
        "Patient,Study date,Side,Pathology\n771,05/03/2021,L,IDC\n771,2021-03-05,R,normal",
        "Patient,Exam date,Side,Pathology\n771,5 March 2021,L,IDC\n771,44260,R,normal",
    ],
)
def test_a_table_gives_each_breast_its_pathology_and_a_cancer_without_a_box_is_never_normal(hospital, table):
    hospital.mask("1.1.1.0", (3, 4))
    cases = hospital.run(table)
    assert hospital.done.problems == []
    assert cases["pathology"].fillna("").tolist() == ["IDC", "IDC", "normal", "normal"] + [""] * 4
    assert cases["labelled"].tolist() == [True, False, True, True] + [False] * 4
    assert hospital.run(unannotated="normal")["labelled"].tolist() == [True, False] + [True] * 6


def test_a_patients_cancer_goes_to_the_breast_with_the_lesion_or_to_none(hospital):
    hospital.mask("1.1.1.2", (3, 4))
    cases = hospital.run("PatientID,pathology\n00771,malignant\n00772,malignant", unannotated="normal")
    assert cases["pathology"].notna().tolist() == [False, False, True, True] + [False] * 4
    assert cases["labelled"].tolist() == [True, True, True, False] + [False] * 4
    assert "row 3: its pathology fits 2 breasts" in hospital.done.problems[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1.1.1.0,cancer\n1.1.1.0,benign", "row 2 and row 3: the pathology of one breast is contradictory"),
        ("1.1.1.0,benign\n1.1.1.1,normal", "contradictory: 'benign' and 'normal'"),
        ("1.1.1.1,normal", "it says normal, but a lesion is annotated"),
        (",cancer", "must be filled in every row"),
    ],
)
def test_contradictory_pathology_is_named_and_left_empty(hospital, rows, cause):
    hospital.mask("1.1.1.0", (3, 4))
    cases = hospital.run(f"Series UID,pathology\n{rows}\n1.2.1.0,normal")
    (problem,) = hospital.done.problems
    assert cause in problem
    assert cases["pathology"].dropna().to_dict() == {"1.2.1.0": "normal"}
    assert hospital.boxes() == [["1.1.1.0", 3, 4]] and not cases["labelled"]["1.1.1.1"]


def test_importing_again_changes_nothing(hospital):
    hospital.mask("1.1.1.0", (3, 4), (20, 30))
    table = "PatientID,Side,Pathology,Age,fold\n00771,L,IDC,61,0\n00772,R,normal,,1"
    hospital.run(table)
    before = {file: file.read_bytes() for file in hospital.out.glob("*.csv")}
    hospital.run(table)
    assert hospital.done.added == hospital.done.problems == []
    assert {file: file.read_bytes() for file in before} == before


def test_importing_again_adds_exams_and_keeps_every_edit(hospital, tmp_path):
    hospital.mask("1.1.1.0", (3, 4), (20, 30))
    hospital.mask("1.1.1.1", (3, 4))
    table = "PatientID,Study date,Side,Pathology,Age\n00771,20210305,L,benign,61"
    first = hospital.run(table, unannotated="normal")
    hospital.edit("lesions.csv", lambda rows: rows[rows["x"].astype(float) != 20].assign(x=[4, 3], reader="me"))
    hospital.edit(
        "cases.csv",
        lambda rows: rows[rows["series_uid"] != "1.2.1.3"].assign(
            split=lambda rows: rows["study"].map({"1.1.1": "test", "1.2.1": "val"}),
            pathology=lambda rows: rows["pathology"].replace("benign", "cancer"),
            labelled=lambda rows: rows["series_uid"] != "1.2.1.2",
        ),
    )
    (hospital.out / "negatives.csv").write_text(f"case,x,y,width,height,slice\n{first['case'].iloc[2]},1,1,2,2,0")
    hospital.exam(1, 2, ["lcc"], tmp_path / "later")
    hospital.exam(3, 1, ["lcc"], tmp_path / "later")
    hospital.mask("1.1.2.0", (9, 9))
    cases = hospital.run(table.replace("61", "62"), [hospital.export, tmp_path / "later"], unannotated="normal")
    assert len(hospital.done.added) == 2 and hospital.done.problems == []
    assert hospital.boxes() == [["1.1.1.0", 4, 4], ["1.1.1.1", 3, 4], ["1.1.2.0", 9, 9]]
    assert "1.2.1.3" not in cases.index and cases.index[~cases["labelled"]].tolist() == ["1.2.1.2"]
    assert cases.loc["1.1.1.0", ["case", "pathology", "Age"]].tolist() == [first["case"].iloc[0], "cancer", 62]
    assert cases.loc["1.1.2.0", ["patient", "split"]].tolist() == [first["patient"].iloc[0], "test"]
    assert cases["split"]["1.3.1.0"] == "train" and len(hospital.done.dataset.negatives) == 1

    hospital.mask("1.1.1.0", (2, 5), (20, 30))  # the box was edited, so the edit wins
    hospital.mask("1.1.1.1", (2, 5))
    hospital.mask("1.1.2.0")
    hospital.run(export=tmp_path / "later")
    assert hospital.boxes() == [["1.1.1.0", 4, 4], ["1.1.1.1", 2, 5]]
    assert hospital.done.dataset.lesions["reader"].tolist() == ["me", "me"] and "is kept" in hospital.done.notes[0]


def test_two_files_that_show_one_lesion_give_it_once(hospital):
    hospital.mask("1.1.1.0_first", (3, 4))
    hospital.mask("1.1.1.0_second", (4, 4), (20, 30))
    for _ in range(2):
        hospital.run()
        assert hospital.boxes() == [["1.1.1.0", 3, 4], ["1.1.1.0", 20, 30]]


def test_a_moved_export_is_found_again_and_a_file_that_was_overwritten_is_noticed(hospital, tmp_path):
    hospital.mask("1.1.1.0", (3, 4))
    before = hospital.run()
    moved = hospital.export.rename(tmp_path / "moved")
    after = hospital.run(export=moved)
    assert after["case"].equals(before["case"]) and hospital.done.problems == []
    io.require_sound(hospital.done.dataset)
    hospital.exam(3, views=["lcc"], export=tmp_path / "next")
    shutil.copy(next((tmp_path / "next").rglob("*.dcm")), after["image"]["1.1.1.0"])
    hospital.run(export=moved)
    assert len(hospital.done.added) == 1 and "replaced by another" in hospital.done.problems[0]
    with pytest.raises(InputError, match="now holds another image"):
        io.require_sound(hospital.done.dataset)


def test_series_that_share_a_folder_are_cases_of_their_own(tmp_path):
    arrays = [files.noise(seed=seed) for seed in (1, 2)]
    for number, array in enumerate(arrays):
        files.write_series(tmp_path / "flat", array, str(number), ImageLaterality="LR"[number], StudyInstanceUID="1.2")
    for _ in range(2):
        dataset = io.import_dicom(tmp_path, tmp_path / "set").dataset
        np.testing.assert_array_equal([io.read_case(case).array for case in dataset], arrays)


def test_a_table_that_splits_a_patient_leaves_the_dataset_as_it_was(hospital):
    before = hospital.run()
    with pytest.raises(InputError, match="is in the splits train and test"):
        hospital.run("PatientID,side,split\n771,L,Training\n771,R,test")
    assert hospital.run().equals(before)


def test_a_mock_export_gives_back_its_cohort(tiny_cohort, tmp_path):
    cohort = io.read_dataset(tiny_cohort)
    write_mock_export(cohort, tmp_path)
    done = io.import_dicom(tmp_path / "export", tmp_path / "set", tmp_path / "masks", tmp_path / "pathology.xlsx")
    assert done.problems == [] and done.dataset.cases["labelled"].all()
    assert sorted(done.dataset.cases["split"]) == sorted(cohort.cases["split"])
    ours, theirs = (each.lesions[["x", "y", "width", "height", "slice", "depth"]] for each in (done.dataset, cohort))
    assert sorted(ours.to_numpy().tolist()) == sorted(theirs.to_numpy().tolist())


def test_a_folder_of_normal_exams_does_not_make_earlier_volumes_normal(hospital):
    hospital.mask("1.1.1.0", (3, 4))
    hospital.run()
    hospital.exam(3, export=hospital.folder / "normals")
    cases = hospital.run(export=hospital.folder / "normals", unannotated="normal")
    assert list(cases.index[cases["labelled"]]) == ["1.1.1.0", "1.3.1.0", "1.3.1.1", "1.3.1.2", "1.3.1.3"]
    assert not hospital.done.notes
    hospital.run(unannotated="normal")
    assert "1 volumes" in hospital.done.notes[0] and "another view of their breast" in hospital.done.notes[0]


def test_an_annotation_of_another_format_is_named_and_its_volume_is_not_normal(hospital):
    hospital.mask("1.1.1.0", (3, 4))
    for name in ("masks/1.1.1.0.png", "masks/1.1.1.1.png", "masks/notes.txt", f"export/{NAMES[2]}/1/1.2.1.1.jpg"):
        (hospital.folder / name).write_bytes(b"other")
    for series, shapes in (("1.2.1.2", [files.item(GraphicType="CIRCLE")]), ("1.2.1.3", [])):
        state = {
            "SOPClassUID": "1.2.840.10008.5.1.4.1.1.11.1",
            "ReferencedSeriesSequence": [files.item(SeriesInstanceUID=series)],
            "GraphicAnnotationSequence": [files.item(GraphicObjectSequence=shapes)],
        }
        files.write(hospital.export / f"state{series[-1]}.dcm", Modality="PR", **state)
    done = io.import_dicom(hospital.export, hospital.out, hospital.folder, unannotated="normal")
    assert list(done.dataset.cases.query("not labelled")["series_uid"].sort_values()) == ["1.1.1.1", "1.2.1.2"]
    assert ["state2.dcm" in done.problems[0], "1.1.1.1.png" in done.problems[1], len(done.problems)] == [True, True, 2]


def test_one_sheet_with_boxes_and_pathology_never_makes_a_lesion_normal(hospital):
    rows = [
        "1.1.1.0,3,4,5,6,2,,",
        "1.1.1.0,20,24,5,6,2,,",
        "1.2.1.0,,,,,,cancer,",
        "1.2.1.2,,,,,,,no",
        "1.1.1.2,,,,,,,",
    ]
    cases = hospital.run("\n".join(["UID,x,y,width,height,slice,pathology,labelled", *rows]), unannotated="normal")
    assert not cases.loc["1.1.1.0", "labelled"] and "among the annotations" in hospital.done.problems[0]
    done = io.import_dicom(hospital.export, hospital.folder / "new", *[hospital.folder / "table.csv"] * 2)
    assert sorted(done.dataset.labelled().cases["series_uid"]) == ["1.1.1.0", "1.1.1.2"]
    assert len(done.dataset.lesions) == 2 and not done.problems and "x" not in done.dataset.cases


def test_names_stay_out_of_the_dataset_under_any_heading(hospital):
    cases = hospital.run("MRN,Nom,remark,site\n771,QUIXLEY,,north\n772,Zebedee,seen with Ottilie Zebedee's son,south")
    assert "site" in cases and not {"Nom", "remark"} & set(cases) and "Nom, remark" in hospital.done.notes[0]
