import numpy as np
import pytest

from monai_dbt import InputError, io
from tests.io import dicom_files as files


def at(*depths):
    return [{"PlanePositionSequence": {"ImagePositionPatient": [0, 0, depth]}} for depth in depths]


def test_spacing_comes_from_the_groups_and_the_step_from_positions(tmp_path):
    volume = io.read_volume(files.write(tmp_path / "a.dcm"))
    assert (volume.spacing, volume.pixel_source, volume.slice_source) == ((0.5, 0.1, 0.2), "read", "read")


def test_the_bcs_dbt_header_gives_assumed_spacing_and_stored_order(tmp_path):
    path = files.write(tmp_path / "a.dcm", **files.bcs_quirks(5))
    source = io.open_volume(path)
    assert (source.spacing, source.pixel_source, source.slice_source) == ((1, 0.1, 0.1), "assumed", "assumed")
    assert source.order == [0, 1, 2, 3, 4]
    volume = io.read_volume(path, pixel_mm=0.11)
    assert (volume.spacing, volume.pixel_source, volume.slice_source) == ((1, 0.11, 0.11), "supplied", "assumed")


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf")])
def test_supplied_spacing_must_be_positive(tmp_path, value):
    with pytest.raises(InputError, match="slice_mm must be a positive"):
        io.read_volume(files.write(tmp_path / "a.dcm"), slice_mm=value)


@pytest.mark.parametrize(
    ("stated", "expected"), [(None, 0.05), ([0.09, 0.09], 0.05), ([0.06, 0.06], 0.06), ([74, 46], 0.05)]
)
def test_magnification_is_corrected_once(tmp_path, stated, expected):
    detector = {"ImagerPixelSpacing": [0.09, 0.09], "EstimatedRadiographicMagnificationFactor": 1.8}
    path = files.write_single(tmp_path / "a.dcm", files.noise()[0], PixelSpacing=stated, **detector)
    assert io.open_volume(path).spacing[1:] == pytest.approx((expected, expected))


def test_spacing_that_follows_the_beam_is_that_of_the_middle_slice(tmp_path):
    frames = [{"PixelMeasuresSequence": {"PixelSpacing": [mm, mm]}} for mm in (0.11, 0.105, 0.1, 0.095, 0.09)]
    source = io.open_volume(files.write(tmp_path / "a.dcm", per_frame=frames))
    assert source.spacing == (1, 0.1, 0.1)
    assert "middle slice" in source.notes[0]


@pytest.mark.parametrize(("depths", "order"), [((4, 3, 2, 1, 0), [0, 1, 2, 3, 4]), ((2, 0, 4, 1, 3), [1, 3, 0, 4, 2])])
def test_frames_stay_in_stored_order_and_order_gives_the_spatial_one(tmp_path, depths, order):
    source = io.open_volume(files.write(tmp_path / "a.dcm", per_frame=at(*depths)))
    assert source.order == order
    np.testing.assert_array_equal(source.read().array, files.noise())


def test_a_series_is_ordered_along_its_normal(tmp_path):
    files.write_series(tmp_path, files.noise(), ImageOrientationPatient=[0, 1, 0, 1, 0, 0])
    np.testing.assert_array_equal(io.read_volume(tmp_path).array, files.noise()[::-1])


def test_a_series_without_positions_is_ordered_by_instance_number(tmp_path):
    paths = files.write_series(tmp_path, files.noise(), ImagePositionPatient=None)
    np.testing.assert_array_equal(io.read_volume(tmp_path).array, files.noise()[np.argsort([p.name for p in paths])])


def test_a_series_with_a_missing_file_fails(tmp_path):
    files.write_series(tmp_path, files.noise())[2].unlink()
    with pytest.raises(InputError, match="files of the series are missing"):
        io.read_volume(tmp_path)


def test_a_second_copy_of_a_slice_and_a_report_do_not_disturb_a_series(tmp_path):
    paths = files.write_series(tmp_path, files.noise())
    (tmp_path / "copy").write_bytes(paths[1].read_bytes())
    (tmp_path / "notes.txt").write_text("x")
    files.write_single(tmp_path / "mammogram.dcm", files.noise()[0])
    np.testing.assert_array_equal(io.read_volume(tmp_path).array, files.noise())


def test_slices_that_share_one_instance_uid_are_all_kept(tmp_path):
    files.write_series(tmp_path, files.noise(), SOPInstanceUID="1.2.3")
    np.testing.assert_array_equal(io.read_volume(tmp_path).array, files.noise())


def test_a_true_ct_and_a_folder_of_two_series_are_refused(tmp_path):
    files.write_series(tmp_path / "ct", files.noise(), Modality="CT")
    with pytest.raises(InputError, match=r"not a breast X-ray image \(CT Image Storage, modality CT\)"):
        io.read_volume(tmp_path / "ct")
    for prefix in "ab":
        files.write_series(tmp_path / "two", files.noise(), prefix)
    with pytest.raises(InputError, match="holds 2 images or series"):
        io.read_volume(tmp_path / "two")


def test_without_positions_instance_numbers_give_the_order_and_show_a_gap(tmp_path):
    paths = files.write_series(tmp_path, files.noise(), ImagePositionPatient=[0, 0, 0])
    np.testing.assert_array_equal(io.read_volume(tmp_path).array, files.noise()[np.argsort(paths)])
    (tmp_path / "IM2").unlink()
    with pytest.raises(InputError, match="a gap after InstanceNumber 1"):
        io.read_volume(tmp_path)
