import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_dbt import InputError, io, read_volume
from tests.io import dicom_files as files

CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless, *files.ENCODERS]


def write_like_rsna(path, image, **attributes):
    """No modality and no class, but for that of the file's meta information."""
    files.write_single(path, image, SOPClassUID=uid.DigitalXRayImageStorageForPresentation, Modality=None, **attributes)
    dataset = pydicom.dcmread(path)
    del dataset.SOPClassUID
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("collection", ["rsna", "cbis-ddsm", "x-ray", "ct class"])
def test_a_named_image_is_read_whatever_its_class(tmp_path, collection):
    image, path = files.noise()[0], tmp_path / "a.dcm"
    attributes = {
        "cbis-ddsm": CAPTURE,
        "x-ray": {"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR"},
        "ct class": {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "BodyPartExamined": "BREAST"},
    }
    write_like_rsna(path, image) if collection == "rsna" else files.write_single(path, image, **attributes[collection])
    (case,), _ = io.find_cases(path)
    np.testing.assert_array_equal(io.read_case(case).array, image[None])
    assert io.describe_file(path)["readable"]
    cases, left = io.find_cases(tmp_path)
    assert not cases and "name the file itself" in left["reason"][0]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        (CAPTURE | {"Manufacturer": "HOLOGIC, Inc."}, "Hologic's private format; export the study as"),
        ({"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}, "not a breast"),
        ({"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR", "BodyPartExamined": "CHEST"}, "not a"),
        (CAPTURE | {"SamplesPerPixel": 3}, "colour picture"),
    ],
)
def test_what_is_known_to_be_something_else_stays_refused(tmp_path, attributes, cause):
    with pytest.raises(InputError, match=cause):
        read_volume(files.write_single(tmp_path / "a.dcm", files.noise()[0], **attributes))


@pytest.mark.parametrize("placed", [True, False])
def test_slices_stored_as_secondary_captures_are_one_volume(tmp_path, placed):
    array = files.noise((14, 20, 16))
    for index, image in enumerate(array):
        order = {"ImagePositionPatient": [0, 0, index]} if placed else {"InstanceNumber": index + 1}
        files.write_single(tmp_path / f"s/{index * 5 % 14}.dcm", image, SeriesInstanceUID="1.2", **CAPTURE, **order)
    np.testing.assert_array_equal(read_volume(tmp_path / "s").array, array)
    (case,), _ = io.find_cases(tmp_path)
    np.testing.assert_array_equal(io.read_case(case).array, array)
    (tmp_path / "s/1.dcm").unlink()
    with pytest.raises(InputError, match="files of the series are missing"):
        read_volume(tmp_path / "s")


@pytest.mark.parametrize("numbers", [[1, 2, 3, 4], [462822612, 1459541791, 1864590858, 1874946579, 220375232]])
def test_the_views_of_one_series_are_not_stacked(tmp_path, numbers):
    for number, image in zip(numbers, files.noise(), strict=False):
        write_like_rsna(tmp_path / f"{number}.dcm", image, SeriesInstanceUID="1.2", InstanceNumber=number)
    assert len(io.find_cases(list(tmp_path.iterdir()))[0]) == len(numbers)
    with pytest.raises(InputError, match=f"holds {len(numbers)} images"):
        read_volume(tmp_path)


def write_miscounted(path, array, syntax, count, groups=True):
    dataset = files.build(array, syntax)
    dataset.NumberOfFrames = count
    if count is None:
        del dataset.NumberOfFrames
    if not groups:
        del dataset.PerFrameFunctionalGroupsSequence
    dataset.DataSetTrailingPadding = bytes(array.nbytes)
    return files.save(dataset, path)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("count", [None, 0])
def test_without_a_count_the_per_frame_groups_give_all_frames(tmp_path, syntax, count):
    array = files.noise((6, 20, 16))
    write_miscounted(tmp_path / "a.dcm", array, syntax, count)
    (case,), _ = io.find_cases(tmp_path)
    np.testing.assert_array_equal(io.read_case(case).array, array)


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(("count", "groups"), [(None, False), (1, True), (1, False), (5, True), (7, True)])
def test_a_wrong_count_fails_and_is_never_skipped_as_2d(tmp_path, syntax, count, groups):
    write_miscounted(tmp_path / "a.dcm", files.noise((6, 20, 16)), syntax, count, groups)
    (case,), _ = io.find_cases(tmp_path)
    with pytest.raises(InputError, match="its 7 frames" if count == 7 else "pixels of 6 frames"):
        io.open_case(case)


def test_fragments_are_not_counted_as_frames(tmp_path):
    array = files.noise((3, 20, 16))
    dataset = files.build(array, uid.JPEG2000Lossless)
    dataset.PixelData = encapsulate([files.ENCODERS[uid.JPEG2000Lossless](frame) for frame in array], 2)
    np.testing.assert_array_equal(read_volume(files.save(dataset, tmp_path / "a.dcm")).array, array)
    dataset.NumberOfFrames = 6
    with pytest.raises(InputError, match="its 6 frames"):
        io.open_volume(files.save(dataset, tmp_path / "a.dcm"))


@pytest.mark.parametrize(("patient", "side"), [("P1", "left"), ("DBT-P01822", None)])
def test_a_source_knows_its_study_side_and_view_but_trusts_no_side_of_bcs_dbt(tmp_path, patient, side):
    view = {"CodeValue": "R-10224", "CodingSchemeDesignator": "SRT", "CodeMeaning": "medio-lateral"}
    path = files.write(
        tmp_path / "a.dcm", StudyInstanceUID="1.2", PatientID=patient, ViewCodeSequence=view, **files.bcs_quirks(5)
    )
    source = io.open_volume(path)
    assert (source.study, source.side, source.view) == ("1.2", side, "ml")
