import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from monai_dbt.io.dicom import pixels
from tests.io import dicom_files as files


def image_type(*values):
    return {"ImageType": ["DERIVED", "PRIMARY", *values]}


def thick(mm):
    return {"per_frame": [{"PixelMeasuresSequence": {"SliceThickness": mm}}] * 5}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """One study with every kind of object, all made at the same moment."""
    folder = tmp_path_factory.mktemp("export")
    same = {"StudyInstanceUID": uid.generate_uid(), "AcquisitionTime": "120000", "SeriesDescription": "Secret"}
    image = files.noise()[0]
    for name, attributes in {
        "volume": {},
        "thin": image_type("TOMOSYNTHESIS", "MAXIMUM") | thick(1),
        "old": image_type("VOLUME", "NONE"),
        "slab": image_type("TOMOSYNTHESIS", "MEAN") | thick(6),
        "projections": {"SOPClassUID": uid.BreastProjectionXRayImageStorageForProcessing},
    }.items():
        files.write(folder / name, **same | attributes)
    files.write(folder / "oneframe", image[None], **same)
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
    for name, attributes in {
        "ffdm": {},
        "generated": image_type("TOMOSYNTHESIS", "GENERATED_2D"),
        "cview": {"SeriesDescription": "L CC C-View"},
        "projection": image_type("TOMO_PROJ"),
        "lone": image_type("TOMO"),
        "stripped": capture | {"Manufacturer": "HOLOGIC, Inc."},
        "sco": capture,
    }.items():
        files.write_single(folder / name, image, **same | attributes)
    private = files.pydicom.dcmread(folder / "sco")
    private.private_block(0x7E01, "HOLOGIC, Inc.", create=True).add_new(0x12, "OB", b"slices")
    files.save(private, folder / "sco")
    files.write_single(folder / "dose", image, SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR")
    files.write_series(folder / "chest", files.noise(), Modality="CT")
    shutil.copy(folder / "volume", folder / "volume again")
    Image.new("L", (4, 4)).save(folder / "logo.png")
    (folder / "README.TXT").write_text("viewer")
    files.write(folder / "earlier results/viewer/a/mask.dcm")
    for name in ("marks.csv", "about.json"):
        (folder / "earlier results" / name).touch()
    (folder / ".DS_Store").write_text("hidden")
    return folder


SKIPPED = {
    "slab": "slabs",
    "projections": "projections",
    "projection": "projections",
    "oneframe": "synthesised 2D",
    "generated": "synthesised 2D",
    "cview": "synthesised 2D",
    "lone": "one slice",
    "ffdm": "2D mammogram",
    "sco": "Hologic's private format; export the study as Breast Tomosynthesis",
    "stripped": "private format",
    "dose": "dose report",
    "chest": "modality CT",
    "volume again": "a copy of",
    "logo": "a picture among DICOM files",
    "README.TXT": "not an image",
}


def test_a_pacs_export_gives_its_volumes_and_why_the_rest_was_skipped(export, monkeypatch):
    monkeypatch.delattr(pixels, "decode_frame")
    cases, left = io.find_cases([export])
    assert [case.id for case in cases] == ["old", "thin", "volume"]
    assert set(left["status"]) == {"skipped"}
    assert sorted(left["case"]) == sorted(SKIPPED)
    assert all(SKIPPED[name] in reason for name, reason in left[["case", "reason"]].to_numpy())


def test_a_named_file_is_taken_if_it_can_be_read_and_fails_otherwise(export):
    cases, left = io.find_cases([export / name for name in ("ffdm", "slab", "sco", "stripped")])
    assert [case.id for case in cases] == ["ffdm", "slab"]
    assert left[["case", "status"]].to_numpy().tolist() == [["sco", "failed"], ["stripped", "failed"]]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("volume", "volume"),
        ("slab", "slabs"),
        ("oneframe", "synthesised"),
        ("sco", "hologic_private"),
        ("dose", "dose_report"),
        ("chest", "folder"),
        ("", "folder"),
    ],
)
def test_info_says_what_a_file_is_without_identifiers(export, capsys, name, kind):
    assert main(["info", str(export / name), "--json"]) == 0
    as_json = capsys.readouterr().out
    assert json.loads(as_json)["kind"] == kind
    assert main(["info", str(export / name)]) == 0
    shown = as_json + capsys.readouterr().out
    assert "secret" not in shown.lower()
    assert uid.PYDICOM_ROOT_UID not in shown


def test_two_series_in_one_folder_are_two_cases(tmp_path):
    arrays = [files.noise(seed=seed) for seed in (1, 2)]
    for prefix, array in zip("ab", arrays, strict=True):
        files.write_series(tmp_path / "study", array, prefix)
    cases, _ = io.find_cases(tmp_path)
    assert [case.id[:6] for case in cases] == ["study-", "study-"] and cases[0].id != cases[1].id
    np.testing.assert_array_equal([io.read_case(case).array for case in cases], arrays)


@pytest.mark.parametrize("size", [300, 0])
def test_a_series_with_a_damaged_end_slice_is_not_taken_as_whole(tmp_path, size):
    last = files.write_series(tmp_path / "study", files.noise())[-1].rename(tmp_path / "study/last.dcm")
    last.write_bytes(last.read_bytes()[:size])
    with pytest.raises(InputError, match=r"last\.dcm"):
        io.read_volume(tmp_path / "study")
    cases, left = io.find_cases(tmp_path)
    assert left["status"].tolist() == ["failed", "failed"]
    assert all(last.name in reason for reason in left["reason"])
    assert not cases


def test_a_found_image_is_named_by_its_path_and_a_named_one_by_as_little_as_tells_it_apart(tmp_path):
    for name in ("p1/s/1-1.dcm", "p2/s/1-1.dcm", "p2/t/1-1.dcm", "p3/1.2.840.5", "p3/a.b.DCM"):
        files.write(tmp_path / name)
    (tmp_path / "p3" / "loop").symlink_to(tmp_path)
    cases, _ = io.find_cases([tmp_path, tmp_path / "p3/a.b.DCM"])
    assert [case.id for case in cases] == ["p1/s/1-1", "p2/s/1-1", "p2/t/1-1", "p3/1.2.840.5", "a.b"]
    cases, _ = io.find_cases(sorted(tmp_path.glob("p?/?/1-1.dcm")))
    assert [case.id for case in cases] == ["p1/s/1-1", "p2/s/1-1", "t/1-1"]


def test_no_id_changes_when_other_files_arrive(tmp_path):
    rng, known = np.random.default_rng(0), {}
    for _ in range(25):
        path = tmp_path.joinpath(*rng.choice(["p", "q", "s"], rng.integers(0, 3)), rng.choice(["1-1", "IM1", "x"]))
        files.write(path.with_suffix(".dcm"))
        path.with_name("notes.txt").touch()
        now = {case.image: case.id for case in io.find_cases(tmp_path)[0]}
        assert known.items() <= now.items() and len(set(now.values())) == len(now)
        known = now


def test_a_header_gives_the_study_side_and_view(tmp_path):
    frames = [{"FrameAnatomySequence": {"FrameLaterality": "R"}}] * 5
    files.write(tmp_path / "a.dcm", per_frame=frames, StudyInstanceUID="1.2.3", ViewPosition="MLO")
    (case,), _ = io.find_cases(tmp_path, pixel_mm=0.07)
    assert (case.study, case.side, case.view, case.pixel_mm, case.slice_mm) == ("1.2.3", "right", "mlo", 0.07, None)
    with pytest.raises(InputError, match="slice_mm must be a positive number"):
        io.find_cases(tmp_path, slice_mm=0)


def test_numbered_pictures_are_a_stack_and_others_are_cases(tmp_path):
    for name in ("stack/z9.png", "stack/z10.png", "loose/left.png", "loose/right.png", "gaps/p1.png", "gaps/p7.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / name)
    assert [case.id for case in io.find_cases(tmp_path)[0]] == [
        "gaps/p1",
        "gaps/p7",
        "loose/left",
        "loose/right",
        "stack",
    ]


def test_a_dataset_needs_no_lesions_and_gives_its_split(tmp_path):
    (tmp_path / "cases.csv").write_text("case,image,split,pixel_mm\n007,a.dcm,test,0.2\n8,b.dcm,train,\n")
    (case,), _ = io.find_cases(tmp_path, "test")
    assert (case.id, case.image, case.pixel_mm) == ("007", tmp_path / "a.dcm", 0.2)
    with pytest.raises(InputError, match=r"no cases in the split 'val'\. Its splits: test, train"):
        io.find_cases(tmp_path, "val")
    with pytest.raises(InputError, match="gone does not exist"):
        io.find_cases(tmp_path / "gone")
