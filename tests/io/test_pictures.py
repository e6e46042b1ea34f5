import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from monai_dbt import InputError, io, read_volume
from monai_dbt.io.pictures import is_stack


def save_numbered(folder, images, suffix="pgm"):
    folder.mkdir(exist_ok=True)
    paths = [folder / f"mdb{number:03}.{suffix}" for number in range(1, len(images) + 1)]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


def breast(seed, size=96, noise=3, noise_seed=0):
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[:size, :size]
    inside = np.hypot((y / size - rng.uniform(0.4, 0.6)) / rng.uniform(0.3, 0.45), x / size / rng.uniform(0.5, 0.9)) < 1
    tissue = 120 + 200 * ndimage.gaussian_filter(rng.normal(size=(size, size)), 3)
    return (
        (inside * tissue + np.random.default_rng(noise_seed).normal(20, noise, tissue.shape)).clip(0, 255).astype("u1")
    )


@pytest.mark.parametrize("in_turn", [True, False])
def test_numbered_mammograms_are_not_taken_for_slices(tmp_path, in_turn):
    paths = save_numbered(tmp_path, [breast(seed)[:, :: -1 if in_turn and seed % 2 else 1] for seed in range(6)])
    assert not is_stack(tmp_path, paths)
    with pytest.raises(InputError, match="do not look like adjacent slices. Name each picture"):
        read_volume(tmp_path)
    assert read_volume(paths).array.shape == (6, 96, 96)  # a list is the user's own word that they are slices


@pytest.mark.parametrize("size", [24, 48, 200])
@pytest.mark.parametrize("noise", [0, 10, 25, 60])
def test_noise_does_not_break_up_a_stack(tmp_path, size, noise):
    assert is_stack(tmp_path, save_numbered(tmp_path, [breast(0, size, noise, seed) for seed in range(6)]))


def test_real_slices_are_a_stack_and_real_mammograms_of_one_view_are_not(real_data, tmp_path):
    slices = read_volume(real_data / "real_stack/volume.nrrd").array
    assert is_stack(tmp_path, save_numbered(tmp_path / "slices", slices[::3], "png"))
    films = sorted((real_data / "cbis_ddsm_masses/images").glob("*LEFT_MLO.jpg"))[:60]
    for start in range(0, len(films), 4):
        images = [np.asarray(Image.open(film).convert("L")) for film in films[start : start + 4]]
        assert not is_stack(tmp_path, save_numbered(tmp_path / str(start), images))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_picture_that_some_programs_turn_is_refused(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(breast(0)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    if orientation == 1:
        assert read_volume(path).array.shape == (1, 96, 96)
    else:
        with pytest.raises(InputError, match=f"EXIF orientation {orientation}"):
            io.open_volume(path)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1)])
def test_a_tiff_is_upright_as_every_viewer_shows_it(tmp_path, orientation, turns):
    image = breast(0)[:, :60]
    Image.fromarray(image).save(tmp_path / "a.tif", tiffinfo={0x0112: orientation}, compression="tiff_lzw")
    np.testing.assert_array_equal(read_volume(tmp_path / "a.tif").array[0], np.rot90(image, turns))


@pytest.mark.parametrize(("form", "channels"), [("png", 2), ("png", 3), ("png", 4), ("tif", 3), ("planes.tif", 3)])
def test_sixteen_bits_are_kept_whatever_the_channels(tmp_path, form, channels):
    image = np.random.default_rng(0).integers(0, 4096, (9, 7), np.uint16)
    colour = np.dstack([image] * channels)
    if form == "planes.tif":
        encoded = imagecodecs.tiff_encode(np.stack([image] * 3), photometric="rgb", planarconfig="separate")
    else:
        encoded = (
            imagecodecs.png_encode(colour) if form == "png" else imagecodecs.tiff_encode(colour, photometric="rgb")
        )
    (path := tmp_path / f"a.{form}").write_bytes(encoded)
    np.testing.assert_array_equal(read_volume(path).array, image[None])


def test_every_page_is_read_with_its_own_depth_or_refused(tmp_path):
    pages = [Image.fromarray(breast(seed)) for seed in range(3)]
    pages[0].save(tmp_path / "a.png", save_all=True, append_images=pages[1:])
    np.testing.assert_array_equal(read_volume(tmp_path / "a.png").array, pages)
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(breast(1).astype("u2") * 9)])
    with pytest.raises(InputError, match="page 1 has another size or bit depth"):
        read_volume(tmp_path / "a.tif")
    (tmp_path / "a.pgm").write_bytes(b"P6 2 2 65535\n" + bytes(range(24)))
    with pytest.raises(InputError, match="more than 8 bits"):
        read_volume(tmp_path / "a.pgm")
