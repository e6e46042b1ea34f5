import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_dbt import InputError, io, read_volume
from monai_dbt.core import Case, Volume
from tests.io import dicom_files as files

SPACING = (0.5, 0.1, 0.2)


@pytest.fixture
def array():
    array = np.full((5, 40, 30), 10, np.uint16)
    array[3, 7, 22] = 1000
    return array


def save_nifti(path, array, zooms):
    nibabel.save(nibabel.Nifti1Image(array, np.diag([*zooms, 1])), path)
    return path


def save_as(form, folder, array):
    path = folder / f"a.{form}"
    if form == "dcm":
        files.write(path, array)
    elif form == "series":
        files.write_series(path, array)
    elif form.startswith("nii"):
        save_nifti(path, array.T, SPACING[::-1])
    elif form in ("mha", "mhd", "nrrd"):
        import itk

        image = itk.image_from_array(array)
        image.SetSpacing(SPACING[::-1])
        itk.imwrite(image, str(path), compression=form == "nrrd")
    elif form in ("npy", "npz"):
        (np.save if form == "npy" else np.savez_compressed)(path, array)
    elif form == "tif":
        Image.fromarray(array[0]).save(path, save_all=True, append_images=[Image.fromarray(a) for a in array[1:]])
    else:
        path.mkdir()
        for index, image in enumerate(array):
            Image.fromarray(image).save(path / f"slice{index + 8}.png")
    return path


WITH_SPACING = ["dcm", "series", "nii", "nii.gz", "mha", "mhd", "nrrd"]


@pytest.mark.parametrize("form", [*WITH_SPACING, "npy", "npz", "tif", "stack"])
def test_one_bright_voxel_lands_on_itself_in_every_format(tmp_path, array, form):
    path = save_as(form, tmp_path, array)
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.array, array)
    assert volume.array.dtype == np.uint16
    assert set(io.open_volume(path).files) == {file for file in tmp_path.rglob("*") if file.is_file()}
    assert (volume.spacing, volume.pixel_source) == (
        (SPACING, "read") if form in WITH_SPACING else ((1, 0.1, 0.1), "assumed")
    )
    np.testing.assert_array_equal(read_volume(path, slices=slice(1, 3)).windowed(), volume.windowed(slice(1, 3)))


@pytest.mark.parametrize("form", ["nii", "nii.gz", "mha", "nrrd", "npy", "npz", "tif"])
def test_a_truncated_file_fails_by_name(tmp_path, form):
    path = save_as(form, tmp_path, files.noise())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=path.name):
        read_volume(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.mha",
            b"NDims = 3\nDimSize = 8000 8000 900\nElementType = MET_USHORT\nElementDataFile = LOCAL\n",
        ),
        ("a.nrrd", b"NRRD0004\ntype: short\ndimension: 3\nsizes: 8000 8000 900\nendian: little\nencoding: raw\n\n"),
        ("a.pgm", b"P5 9100 50 255\n"),
    ],
)
def test_a_header_past_the_limit_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="The limits are"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("step", [1, 0.9])
def test_implausible_nifti_spacing_is_replaced_and_labelled(tmp_path, step):
    volume = read_volume(save_nifti(tmp_path / "a.nii", files.noise((2, 2457, 4)).T, [step] * 3))
    assert (volume.spacing[1:], volume.pixel_source) == ((0.1, 0.1), "assumed")


def test_nifti_with_the_slices_first_is_told_by_its_spacing_or_refused(tmp_path, array):
    volume = read_volume(save_nifti(tmp_path / "a.nii", array, SPACING))
    np.testing.assert_array_equal(volume.array, array)
    assert volume.spacing == SPACING
    with pytest.raises(InputError, match="axes seem to be in another order"):
        read_volume(save_nifti(tmp_path / "b.nii", array, [1, 1, 1]))


def test_nifti_scaling_units_and_a_fourth_axis_of_one(tmp_path, array):
    image = nibabel.Nifti1Image(array.T[..., None], np.diag([200, 100, 500, 1]))
    image.header.set_xyzt_units("micron")
    image.header.set_slope_inter(2, -5)
    nibabel.save(image, tmp_path / "a.nii")
    volume = read_volume(tmp_path / "a.nii")
    np.testing.assert_array_equal(volume.array, 2.0 * array - 5)
    assert (volume.array.dtype, volume.spacing) == (np.float32, SPACING)


def test_values_that_are_not_finite_are_black(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[np.nan, 1, 3], [2, np.inf, 1]]))
    np.testing.assert_array_equal(read_volume(tmp_path / "a.npy").windowed(), [[[0, 0, 1], [0.5, 0, 0]]])


@pytest.mark.parametrize(
    "content", [np.zeros((2, 3, 4, 5)), np.array([{}]), np.ones((4, 4), complex), np.full((4, 4), np.nan)]
)
def test_arrays_that_are_no_image_are_refused(tmp_path, content):
    np.save(tmp_path / "a.npy", content)
    with pytest.raises(InputError, match=r"a\.npy"):
        read_volume(tmp_path / "a.npy")


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_an_eight_bit_picture_is_already_windowed(tmp_path, mode):
    Image.fromarray(np.array([[51, 102]], np.uint8)).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_volume(tmp_path / "a.png").windowed(), [[[0.2, 0.4]]])


def test_pictures_of_two_sizes_are_no_stack(tmp_path):
    for side in (4, 5):
        Image.new("L", (side, 4)).save(tmp_path / f"{side}.png")
    with pytest.raises(InputError, match=r"4\.png is 1 x 4 x 4 uint8 and 5\.png is 1 x 4 x 5"):
        read_volume(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.dcm", "does not exist"), ("a.dcm", "empty, damaged"), ("a.txt", "is not a DICOM")]
)
def test_what_is_no_image_is_named_with_the_cause(tmp_path, name, cause):
    for existing in ("a.dcm", "a.txt"):
        (tmp_path / existing).touch()
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_volume(tmp_path / name)


@pytest.mark.parametrize("slices", [5, [0, 9], slice(7, 9), []])
def test_slices_beyond_the_volume_are_refused(tmp_path, slices):
    with pytest.raises(InputError, match="has the slices 0 to 4"):
        read_volume(files.write(tmp_path / "a.dcm"), slices=slices)


def test_a_case_in_memory_takes_the_cases_spacing_and_the_whole_volumes_range(array):
    source = io.open_case(Case("a", Volume(array, SPACING), pixel_mm=0.3))
    assert source.spacing == (0.5, 0.3, 0.3)
    np.testing.assert_array_equal(source.read([3, 0]).windowed(), Volume(array).windowed([3, 0]))


def test_load_imaged_gives_the_same_axes_with_spacing_and_no_identity(tmp_path, array):
    from monai.transforms import LoadImaged

    load = LoadImaged("image", reader=io.DBTReader(), ensure_channel_first=True)
    image = load({"image": files.write(tmp_path / "a.dcm", array)})["image"]
    np.testing.assert_allclose(image.numpy(), array[None] / 1023, atol=1e-6)
    assert image.pixdim.tolist() == pytest.approx(SPACING)
    assert "secret" not in str(image.meta).lower()
    with pytest.raises(InputError, match="modality MR"):  # and not read by one of MONAI's own readers instead
        load({"image": files.write(tmp_path / "b.dcm", SOPClassUID="1.2.840.10008.5.1.4.1.1.4.1", Modality="MR")})


def test_a_header_that_counts_too_few_slices_is_refused(tmp_path, array):
    (tmp_path / "a.raw").write_bytes(array.tobytes())
    (tmp_path / "a.mhd").write_text("NDims = 3\nDimSize = 30 40 4\nElementType = MET_USHORT\nElementDataFile = a.raw\n")
    with save_nifti(tmp_path / "a.nii", array[:4].T, SPACING[::-1]).open("ab") as file:
        file.write(array[4].tobytes())
    for name in ("a.mhd", "a.nii"):
        with pytest.raises(InputError, match="pixels of 5 slices, but its header gives 4"):
            read_volume(tmp_path / name)
