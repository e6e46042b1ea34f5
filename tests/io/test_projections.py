from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from monai_dbt import io
from monai_dbt.cli.main import main
from monai_dbt.core import InputError, Projections
from monai_dbt.core.geometry import SYSTEMS
from monai_dbt.physics import project
from tests.io.dicom_files import item


def scan(side="left", system="ge"):
    geometry = SYSTEMS[system].geometry((60, 30), 1.0, side)
    grid = geometry.volume_grid((30, 40, 24), (1.0, 1.0, 1.0))
    tissue = np.zeros(grid.shape)
    tissue[:, 8:32, :16] = 0.05
    tissue[20:23, 12:15, 5:8] = 0.3
    return Projections(project(tissue if side == "left" else tissue[..., ::-1], grid, geometry), geometry, 30.0)


def counts(projections):
    return np.rint(16000 * np.exp(-projections.array)).astype(np.uint16)


def write_views(folder, projections, **changes):
    """One mammography file for each view of a left breast, under names that say nothing of the order."""
    folder.mkdir(exist_ok=True)
    names = np.random.default_rng(0).permutation(len(projections.array))
    for index, (view, angle) in enumerate(zip(counts(projections), projections.geometry.angles_deg, strict=True)):
        dataset = pydicom.Dataset()
        dataset.set_pixel_data(view, "MONOCHROME1", 14)
        attributes = {
            "SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing,
            "SeriesInstanceUID": "1.2.3",
            "PresentationIntentType": "FOR PROCESSING",
            "Manufacturer": "GE MEDICAL SYSTEMS",
            "InstanceNumber": index + 1,
            "PatientOrientation": ["A", "R"],
            "PositionerPrimaryAngle": -angle,
            "ImagerPixelSpacing": [1, 1],
            "BodyPartThickness": 30,
        }
        for keyword, value in (attributes | changes).items():
            setattr(dataset, keyword, value(index, angle) if callable(value) else value)
        dataset.save_as(folder / f"IM{names[index]}", enforce_file_format=True)
    return folder


def assert_same(read, expected):
    assert read.geometry.angles_deg == pytest.approx(expected.geometry.angles_deg)
    assert replace(read.geometry, angles_deg=expected.geometry.angles_deg) == expected.geometry
    assert np.abs(read.array - expected.array).max() < 2e-3


@pytest.mark.parametrize("view", ["lcc", "rcc", "lmlo", "rmlo"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_written_projections_read_back(tmp_path, system, view):
    projections = scan("left" if view[0] == "l" else "right", system)
    io.write_projections(tmp_path / "p.dcm", projections, io.Exam(view, {"PatientID": "007"}))
    read = io.read_projections(tmp_path / "p.dcm")
    assert_same(read, projections)
    exam = io.read_exam(tmp_path / "p.dcm", read.geometry.chest_wall)
    assert (read.thickness_mm, exam.view, exam.turned, exam.identity["PatientID"]) == (30, view, False, "007")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"PatientOrientation": None},
        {"PositionerPrimaryAngle": lambda _, angle: angle, "PositionerPrimaryAngleDirection": "CC"},
        {"PositionerPrimaryAngle": lambda _, angle: -45 - angle, "PatientOrientation": ["A", "FR"]},
        {"PositionerPrimaryAngle": lambda _, angle: -90 - angle, "PatientOrientation": ["A", "F"]},
        {"PositionerPrimaryAngle": lambda _, angle: -angle % 360},
        {"PositionerPrimaryAngle": lambda _, angle: angle, "PatientOrientation": ["A", "L"]},
        {"DistanceSourceToDetector": 660, "DistanceSourceToPatient": 660},
    ],
)
def test_a_file_for_each_view_gives_the_same_scan(tmp_path, changes):
    assert_same(io.read_projections(write_views(tmp_path, scan(), **changes)), scan())


def test_a_volume_and_a_second_copy_beside_the_views_are_passed_over(tmp_path):
    write_views(tmp_path, scan())
    (tmp_path / "copy").write_bytes((tmp_path / "IM3").read_bytes())
    io.write_tomosynthesis(tmp_path / "v.dcm", counts(scan()), (1, 1, 1), (0, 9), io.Exam("lcc", {}))
    assert_same(io.read_projections(tmp_path), scan())
    with pytest.raises(InputError, match="is a tomosynthesis volume"):
        io.read_projections(tmp_path / "v.dcm")


def test_logarithmic_views_are_proportional_to_line_integrals(tmp_path):
    projections = scan()
    stored = replace(projections, array=-np.log((200 + 3000 * projections.array) / 16000))
    write_views(tmp_path, stored, PixelIntensityRelationship="LOG", PixelIntensityRelationshipSign=-1)
    read = io.read_projections(tmp_path).array
    assert read / read.max() == pytest.approx(projections.array / projections.array.max(), abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "words", "remedy"),
    [
        ({"PositionerPrimaryAngle": None}, "no angles", {"system": "ge"}),
        ({"Manufacturer": "Acme"}, "distances", {"system": "ge"}),
        ({"ImagerPixelSpacing": None}, "give the pitch", {"pitch_mm": 1.0}),
        ({"ImagerPixelSpacing": [1, 2]}, "not square", {"pitch_mm": 1.0}),
        ({"PositionerPrimaryAngle": lambda index, angle: None if index == 2 else angle}, "view 3 has no", None),
        ({"PositionerPrimaryAngle": lambda _, angle: abs(angle)}, "different angles", None),
        ({"SeriesInstanceUID": lambda index, _: f"1.2.{index % 2}"}, "2 scans", None),
        ({"PatientOrientation": ["R", "P"]}, "top or bottom", None),
        ({"Rows": lambda index, _: 60 - (index == 4)}, "differ in size", None),
    ],
)
def test_missing_or_inconsistent_geometry_is_named(tmp_path, changes, words, remedy):
    write_views(tmp_path, scan(), **changes)
    with pytest.raises(InputError, match=words) as error:
        io.read_projections(tmp_path)
    assert str(tmp_path) in str(error.value)
    if remedy:
        assert_same(io.read_projections(tmp_path, **remedy), scan())


@pytest.mark.parametrize("side", ["left", "right"])
def test_plain_images_take_the_geometry_of_a_preset(tmp_path, side):
    projections = scan(side)
    np.save(tmp_path / "views.npy", projections.array)
    (tmp_path / "pictures").mkdir()
    for index, view in enumerate(counts(projections), 5):
        Image.fromarray(view).save(tmp_path / "pictures" / f"view{index}.png")
    sources = [tmp_path / "views.npy", tmp_path / "pictures", counts(projections), np.exp(-projections.array)]
    for source in sources:
        assert_same(io.read_projections(source, "ge", pitch_mm=1.0), projections)


def test_views_of_the_whole_binned_detector_need_no_pitch():
    views = np.zeros((15, 128, 104), np.float32)
    views[:, 30:90, :60] = 3
    assert io.read_projections(views, "hologic").geometry.pitch_mm == 2.24


def test_bad_plain_images_are_refused(tmp_path):
    views = scan().array
    one_blank = np.concatenate([views[:8], 0 * views[:1]])
    for source, system, words in [
        (views, None, "name the system"),
        (views, "hologic", "15 views, but there are 9"),
        (views[0], "ge", "views, rows, columns"),
        (views * np.nan, "ge", "not finite"),
        (one_blank, "ge", "view 9 is blank"),
        (tmp_path / "absent.dcm", "ge", "does not exist"),
    ]:
        with pytest.raises(InputError, match=words):
            io.read_projections(source, system, pitch_mm=1.0)


def test_a_cut_file_is_refused(tmp_path):
    io.write_projections(tmp_path / "p.dcm", scan(), io.Exam("lcc", {}))
    (tmp_path / "p.dcm").write_bytes((tmp_path / "p.dcm").read_bytes()[:-500])
    with pytest.raises(InputError, match=r"p\.dcm"):
        io.read_projections(tmp_path / "p.dcm")


def test_hologic_private_projections_are_recognised(real_data):
    with pytest.raises(InputError, match="Hologic's private format"):
        io.read_projections(real_data / "dicom" / "openrem" / "MG-Im-Hologic-PropProj.dcm")


def reconstructed_header(source, *options):
    assert main(["reconstruct", str(source), "--out", str(source.parent / "v.dcm"), *options]) == 0
    return pydicom.dcmread(source.parent / "v.dcm")


@pytest.mark.parametrize(("code", "upwards"), [("399260004", -1), ("399352003", 1)])  # medio-lateral, latero-medial
def test_a_reconstruction_repeats_the_view_and_implant_of_its_projections(tmp_path, code, upwards):
    displaced = {"CodeValue": "399209000", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Implant Displaced"}
    view = item(CodeValue=code, CodingSchemeDesignator="SCT", CodeMeaning="lateral", ViewModifierCodeSequence=displaced)
    stated = {"ViewCodeSequence": [view], "BreastImplantPresent": "YES", "PatientOrientation": ["A", "F"]}
    header = reconstructed_header(write_views(tmp_path / "views", scan(), ImageLaterality="L", **stated))
    assert (header.ViewCodeSequence[0], header.BreastImplantPresent) == (view, "YES")
    plane = header.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    assert plane.ImageOrientationPatient == [0, -1, 0, 0, 0, -1]  # to the front, and to the feet
    second = header.PerFrameFunctionalGroupsSequence[1].PlanePositionSequence[0]
    assert second.ImagePositionPatient == [upwards, 0, 0]


def test_a_reconstruction_claims_nothing_that_its_projections_do_not_say(tmp_path):
    header = reconstructed_header(write_views(tmp_path / "views", scan()))
    assert (header.ViewCodeSequence[0].CodeMeaning, header.BreastImplantPresent) == ("Unknown", "")
    assert io.open_volume(tmp_path / "v.dcm").view is None


def test_a_disk_that_fills_up_gives_one_line_and_leaves_no_file(tmp_path, capsys):
    resource = pytest.importorskip("resource")
    views, limits = write_views(tmp_path / "views", scan()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        status = main(["reconstruct", str(views), "--out", str(tmp_path / "out/v.dcm")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 2 and "File too large" in line and "v.dcm" in line
    assert not list((tmp_path / "out").iterdir())
