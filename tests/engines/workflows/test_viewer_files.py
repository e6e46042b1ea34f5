import json
import subprocess

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from monai_dbt import InputError, io
from monai_dbt.core import Case
from monai_dbt.data import simulate_cohort
from monai_dbt.engines import write_outputs
from tests.archives import Orthanc, installed
from tests.io import dicom_files as files

MARKS = pd.DataFrame(
    [[2.5, 3, 6, 8, 0, 0, 2, 0.25], [20, 30, 10, 10, 4, 2, 3, 0.75]],
    columns=["x", "y", "width", "height", "slice", "z", "depth", "score"],
)
OUTLINES = [[20, 30, 30, 30, 30, 40, 20, 40, 20, 30], [2.5, 3, 8.5, 3, 8.5, 11, 2.5, 11, 2.5, 3]]


def program(name, *args):
    """What another vendor's program prints; the test is skipped where it is not installed."""
    run = subprocess.run([installed(name), *map(str, args)], capture_output=True, text=True, errors="replace")
    return run.stdout + run.stderr


def content(item, value_type):
    """All content items of one type in a structured report."""
    below = [found for child in item.get("ContentSequence", []) for found in content(child, value_type)]
    return [item, *below] if item.ValueType == value_type else below


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return next(iter(simulate_cohort(tmp_path_factory.mktemp("cohort"), 1, projections=True, settings="tiny")))


@pytest.fixture(params=["simulated", "bcs-dbt", "series", "mammogram"])
def case(request, tmp_path):
    if request.param == "simulated":
        return request.getfixturevalue("simulated")
    path = tmp_path / "image"
    if request.param == "series":
        files.write_series(path, files.noise(), RescaleSlope=2, RescaleIntercept=-100)
    elif request.param == "bcs-dbt":
        files.write(path, PatientBirthDate=("DA", ""), PatientSex="U", **files.bcs_quirks(5))
    else:
        table = {"LUTDescriptor": ("US", [1024, 0, 12]), "LUTData": ("US", [x * x // 256 for x in range(1024)])}
        grey = {
            "PhotometricInterpretation": "MONOCHROME1",
            "VOILUTSequence": table,
            "WindowCenter": 9,
            "WindowWidth": 9,
        }
        files.write_single(path, files.noise()[0], SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Zoë", **grey)
    return Case(request.param, path)


def marks_for(case):
    return MARKS.assign(slice=0, z=0, depth=1) if case.id == "mammogram" else MARKS


def test_marks_are_on_the_stored_frames_at_stored_coordinates(case, tmp_path):
    report, state = map(pydicom.dcmread, write_outputs(case, marks_for(case), tmp_path / "out", ["sr", "gsps"]))
    source = io.open_case(case)
    if len(source.files) > 1:
        expected = [(pydicom.dcmread(source.files[z]).SOPInstanceUID, None) for z in (4, 0)]
    else:
        expected = [(pydicom.dcmread(case.image).SOPInstanceUID, n if source.shape[0] > 1 else None) for n in (5, 1)]
    regions, annotations = content(report, "SCOORD"), state.GraphicAnnotationSequence[:2]
    for references in (
        [r.ContentSequence[0].ReferencedSOPSequence[0] for r in regions],
        [a.ReferencedImageSequence[0] for a in annotations],
    ):
        assert [(r.ReferencedSOPInstanceUID, r.get("ReferencedFrameNumber")) for r in references] == expected
    assert [list(region.GraphicData) for region in regions] == OUTLINES
    assert [list(annotation.GraphicObjectSequence[0].GraphicData) for annotation in annotations] == OUTLINES
    assert [float(number.MeasuredValueSequence[0].NumericValue) for number in content(report, "NUM")] == [0.75, 0.25]
    assert len({item.UID for item in content(report, "UIDREF")}) == 3  # the device and each mark
    image = pydicom.dcmread(source.files[0])
    assert {(d.StudyInstanceUID, str(d.PatientName)) for d in (report, state)} == {
        (image.StudyInstanceUID, str(image.PatientName))
    }
    assert len({d.SeriesInstanceUID for d in (report, state, image)}) == 3


@pytest.mark.parametrize("count", [0, 2])
def test_other_programs_accept_the_objects_also_without_marks(case, tmp_path, count):
    report, state = write_outputs(case, marks_for(case)[:count], tmp_path / "out", ["sr", "gsps"])
    for path in (report, state):
        assert "Error" not in program("dciodvfy", path)
    dump = program("dsrdump", report)
    assert "E: " not in dump
    assert ("with findings" if count else "without findings") in dump
    assert dump.count("SCOORD") == count
    assert "Test passed" in program("dcmpschk", state)
    assert len(pydicom.dcmread(report).CurrentRequestedProcedureEvidenceSequence) == 1


def test_dcmtk_shows_the_presentation_state_in_our_grey_scale(case, tmp_path):
    (state,) = write_outputs(case, marks_for(case), tmp_path / "out", ["gsps"])
    source = io.open_case(case)
    image = pydicom.dcmread(source.files[0])
    if image.file_meta.TransferSyntaxUID.is_compressed:  # dcmtk has no JPEG 2000
        image.decompress(generate_instance_uid=False)
    program("dcmp2pgm", "-p", state, files.save(image, tmp_path / "plain.dcm"), tmp_path / "shown.pgm")
    np.testing.assert_allclose(Image.open(tmp_path / "shown.pgm"), source.read(0).windowed(0) * 255, atol=2)


def test_other_programs_accept_the_simulators_files(simulated):
    for path, name in ((simulated.image, "BreastTomosynthesisImage"), (simulated.projections, "BreastProjection")):
        verdict = program("dciodvfy", path)
        assert "Error" not in verdict
        assert name in verdict
        assert "E: " not in program("dcmdump", path)


@pytest.fixture
def orthanc(tmp_path):
    with Orthanc(tmp_path / "orthanc") as server:
        yield server.call


def test_a_round_trip_through_orthanc_keeps_one_study_and_every_byte(simulated, orthanc, tmp_path):
    paths = [simulated.image, simulated.projections]
    for name, marks in (("some", MARKS), ("none", MARKS[:0])):
        paths += write_outputs(simulated, marks, tmp_path / name, ["sr", "gsps"])
    stored = [json.loads(orthanc("instances", path.read_bytes())) for path in paths]
    assert [len({answer[key] for answer in stored}) for key in ("ParentStudy", "ParentSeries")] == [1, 6]
    (tmp_path / "export").mkdir()
    for index, (path, answer) in enumerate(zip(paths, stored, strict=True)):
        (tmp_path / f"export/{index}").write_bytes(returned := orthanc(f"instances/{answer['ID']}/file"))
        assert returned == path.read_bytes()
    (tmp_path / "frame.png").write_bytes(orthanc(f"instances/{stored[0]['ID']}/frames/4/image-uint16"))
    (found,), skipped = io.find_cases(tmp_path / "export")
    np.testing.assert_array_equal(io.read_case(found).array[4], Image.open(tmp_path / "frame.png"))
    assert len(skipped) == 5


OBLIQUE = np.array([[0, 0.06, 0.4, 7], [-0.2, 0, 0, -3], [0, -0.08, 0.3, 11], [0, 0, 0, 1]])


@pytest.mark.parametrize("form", ["nii", "series", "bcs-dbt", "shrinking"])
def test_mask_and_markups_lie_on_the_lesion_in_patient_space(tmp_path, form):
    import itk

    array = np.full((5, 40, 30), 300, np.uint16)
    array[2:5, 30:40, 20:30] = 700
    path = tmp_path / f"a.{form}"
    if form == "nii":
        nibabel.save(nibabel.Nifti1Image(array.T, OBLIQUE), path)
    elif form == "series":
        files.write_series(path, array[::-1], ImageOrientationPatient=[0, 1, 0, 1, 0, 0])
    elif form == "shrinking":  # as Hologic's grid, which follows the beam
        frames = [
            {
                "PlanePositionSequence": {"ImagePositionPatient": [0, z / 4, z]},
                "PixelMeasuresSequence": {"PixelSpacing": [round(0.108 - 0.002 * z, 3)] * 2, "SliceThickness": 1},
            }
            for z in range(5)
        ]
        path = files.write(tmp_path / "a.dcm", array, per_frame=frames, shared={"PixelMeasuresSequence": None})
    else:
        files.write(path, array, **files.bcs_quirks(5))
    mask, markups, *copy = write_outputs(Case("a", path), MARKS, tmp_path, ["nifti", "slicer"])
    assert len(copy) == (form == "bcs-dbt")

    image, labels = itk.imread(str(copy[0] if copy else path)), itk.imread(str(mask))  # as 3D Slicer would
    lesion = np.argwhere(itk.array_from_image(image) == itk.array_from_image(image).max())[:, ::-1].tolist()
    points = np.array([image.TransformIndexToPhysicalPoint(index) for index in lesion])
    assert {labels.GetPixel(labels.TransformPhysicalPointToIndex(point.tolist())) for point in points} == {1}
    assert np.bincount(itk.array_from_image(labels).ravel())[1:].tolist() == [300, 96]
    box = json.loads(markups.read_text())["markups"][0]
    local = (points - box["center"]) @ np.reshape(box["orientation"], (3, 3)) / box["size"]
    np.testing.assert_allclose(
        [local.min(axis=0), local.max(axis=0)], [[-0.45, -0.45, -1 / 3], [0.45, 0.45, 1 / 3]], atol=1e-4
    )


def test_pictures_show_the_marks_slices_and_old_ones_go(tmp_path):
    case = Case("a", files.write(tmp_path / "a.dcm", files.noise((5, 200, 300))))
    paths = write_outputs(case, MARKS, tmp_path, ["png"])
    assert [path.name for path in paths] == ["slice-000.png", "slice-004.png"]
    picture = np.asarray(Image.open(paths[1])).astype(int)
    yellow = picture[..., 0] - picture[..., 2] == 255
    assert np.flatnonzero(yellow[35]).tolist() == [19, 30]
    assert write_outputs(case, MARKS[:0], tmp_path, ["png"]) == list((tmp_path / "a").iterdir())


@pytest.mark.parametrize("name", ["../../up", "/tmp/absolute", "<b>=1+1</b>", ".."])
def test_a_case_name_cannot_lead_out_of_the_folder(tmp_path, name):
    case = Case(name, files.write(tmp_path / "a.dcm"))
    paths = write_outputs(
        case, MARKS.assign(case=[name, "other"]), tmp_path / "out", ["sr", "gsps", "slicer", "nifti", "png"]
    )
    assert [path.resolve().parents[1] for path in paths] == [tmp_path / "out"] * 5


def test_what_cannot_be_written_is_said(tmp_path, caplog):
    np.save(tmp_path / "a.npy", files.noise())
    assert write_outputs(Case("a", tmp_path / "a.npy"), MARKS, tmp_path, ["sr"]) == []
    assert "is not DICOM" in caplog.text
    with pytest.raises(InputError, match="Unknown format 'pdf'"):
        write_outputs(Case("a", tmp_path / "a.npy"), MARKS, tmp_path, ["pdf"])
    path = files.write(tmp_path / "a.dcm", None, uid.ExplicitVRLittleEndian, StudyInstanceUID=None)
    with pytest.raises(InputError, match="^No sr or gsps was written. The image has no StudyInstanceUID"):
        write_outputs(Case("a", path), MARKS, tmp_path, ["sr", "gsps", "png", "slicer"])
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"slice-000.png", "slice-004.png", "marks.mrk.json"}
    with pytest.raises(InputError, match="cannot be made from the image's header"):
        write_outputs(Case("a", files.write(path, SOPClassUID="1.2.3.4")), MARKS, tmp_path, ["sr"])


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子"),
        (["", "ISO 2022 IR 149"], "Hong^Gilsun=洪^吉順=홍^길순"),
        ("GB18030", "Wang^Li=王^丽"),
        ("", "Doe^Jane"),
        ("ISO_IR 6", "Doe"),
    ],
)
def test_the_objects_spell_the_name_as_the_image_does(tmp_path, character_set, name, recwarn, caplog):
    case = Case("a", files.write(tmp_path / "a.dcm", SpecificCharacterSet=character_set, PatientName=name))
    spelt = pydicom.dcmread(case.image).get_item("PatientName").value
    for path in write_outputs(case, MARKS, tmp_path, ["sr", "gsps"]):
        assert spelt in path.read_bytes() and pydicom.dcmread(path).PatientName == name
    assert name not in caplog.text + " ".join(str(each.message) for each in recwarn)


def test_uids_follow_from_the_image_the_marks_and_the_model(tmp_path):
    one, other = (Case("a", files.write(tmp_path / name)) for name in "12")

    def uids(case=one, marks=MARKS, model="m"):
        paths = write_outputs(case, marks, tmp_path / uid.generate_uid(), ["sr", "gsps"], {"checksums": [model]})
        objects = list(map(pydicom.dcmread, paths))
        marks = [item.UID for item in content(objects[0], "UIDREF")[1:]]
        return {*marks, *(each.get(f"{kind}InstanceUID") for each in objects for kind in ("SOP", "Series"))}

    assert len(first := uids()) == 6 and uids() == first
    assert not first & {*uids(other), *uids(marks=MARKS.assign(x=[3, 20])), *uids(model="n")}


@pytest.mark.parametrize("score", [0.01, 0.99])
def test_the_objects_say_what_is_left_out_and_what_the_model_has_seen(tmp_path, score):
    import highdicom

    about = {"threshold": {"score": score, "per": "slice"}, "trained_on": {"simulated": True, "single_slices": True}}
    case, count = Case("a", files.write(tmp_path / "a.dcm")), 3 if score < 0.5 else 0
    report, state = write_outputs(case, pd.concat([MARKS] * 20), tmp_path, ["sr", "gsps"], about)
    for path in (report, state):
        for words in ("only on simulated images", "only on single slices", f"Shown are {count} of 40 marks"):
            assert words.encode() in path.read_bytes()
        assert pydicom.dcmread(path).SeriesDescription == (
            f"monai_dbt: {count or 'no'} marks (research use only, simulated training)"
        )
    groups = highdicom.sr.srread(report).content.get_planar_roi_measurement_groups()
    assert [group.get_measurements()[0].unit.value for group in groups] == ["{score}"] * count
    assert (pydicom.dcmread(report).ConceptNameCodeSequence[0].CodeValue == "126000") == bool(count)
    for path in (report, state):
        assert "Error" not in program("dciodvfy", path)
