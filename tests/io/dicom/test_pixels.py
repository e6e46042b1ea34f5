import shutil
import struct
import subprocess
import threading
import tracemalloc

import imagecodecs
import numpy as np
import openjpeg
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_dbt import InputError, io
from monai_dbt.io.dicom import pixels
from tests.io import dicom_files as files

SYNTAXES = [
    *files.ENCODERS,
    uid.RLELossless,
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
]


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_syntax_gives_the_stored_values(tmp_path, syntax):
    array = files.noise()
    path = files.write(tmp_path / "a.dcm", array, syntax)
    volume = io.read_volume(path)
    assert volume.array.dtype == np.uint16
    np.testing.assert_array_equal(volume.array, array)
    np.testing.assert_array_equal(io.read_volume(path, slices=[3, 1]).array, array[[3, 1]])


@pytest.mark.parametrize(
    "command", ["dcmcjpeg +e1", "dcmcjpeg +el +sv 6 +fs 1 -ot", "dcmcjpls", "dcmcjpls +fs 1", "dcmcrle"]
)
@pytest.mark.parametrize("kind", ["8 bits", "10 bits", "signed"])
def test_files_compressed_by_dcmtk(tmp_path, command, kind):
    if not shutil.which(command.split()[0]):
        pytest.skip("dcmtk is not installed")
    array, bits = {
        "8 bits": (files.noise(top=256).astype(np.uint8), 8),
        "10 bits": (files.noise(), 10),
        "signed": (files.noise(top=4096).astype(np.int16) - 2048, 12),
    }[kind]
    plain = files.write(tmp_path / "plain.dcm", array, BitsStored=bits)
    subprocess.run([*command.split(), plain, tmp_path / "packed.dcm"], check=True)
    np.testing.assert_array_equal(io.read_volume(tmp_path / "packed.dcm").array, array)


@pytest.mark.parametrize("precision", [10, 16])
def test_codestream_precision_does_not_scale_values(tmp_path, precision):
    array = files.noise((2, 40, 33))
    array[0, 0, 0] = 1023
    streams = [openjpeg.encode(frame, bits_stored=precision, use_mct=False) for frame in array]
    path = files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless, streams)
    np.testing.assert_array_equal(io.read_volume(path).array, array)


@pytest.mark.parametrize("signed_stream", [True, False])
def test_signed_twelve_bits(tmp_path, signed_stream):
    array = files.noise((2, 40, 33), top=4096).astype(np.int16) - 2048
    coded = array if signed_stream else array.view(np.uint16) & 0xFFF
    streams = [openjpeg.encode(frame, bits_stored=12, use_mct=False) for frame in coded]
    path = files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless, streams, BitsStored=12)
    np.testing.assert_array_equal(io.read_volume(path).array, array)


def test_bits_above_the_stored_ones_are_cleared(tmp_path):
    array = files.noise()
    np.testing.assert_array_equal(io.read_volume(files.write(tmp_path / "a.dcm", array | 0x8000)).array, array)


def test_frames_in_several_fragments_without_an_offset_table(tmp_path):
    array = files.noise()
    dataset = files.build(array, uid.JPEG2000Lossless)
    streams = [files.ENCODERS[uid.JPEG2000Lossless](frame) for frame in array]
    dataset.PixelData = encapsulate(streams, fragments_per_frame=3, has_bot=False)
    np.testing.assert_array_equal(io.read_volume(files.save(dataset, tmp_path / "a.dcm")).array, array)


def test_a_file_without_the_preamble(tmp_path):
    dataset = files.build(files.noise(), uid.ImplicitVRLittleEndian)
    del dataset.file_meta
    dataset.save_as(tmp_path / "IM0", implicit_vr=True)
    np.testing.assert_array_equal(io.read_volume(tmp_path / "IM0").array, files.noise())


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("kept", [0.7, 0.99])
def test_a_truncated_file_fails_by_name_before_decoding(tmp_path, syntax, kept):
    path = files.write(tmp_path / "cut.dcm", None, syntax)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"cut\.dcm is truncated"):
        io.open_volume(path)


@pytest.mark.parametrize("syntax", files.ENCODERS, ids=lambda syntax: syntax.keyword)
def test_a_short_stream_never_gives_zeros(tmp_path, syntax):
    array = files.noise()
    streams = [files.ENCODERS[syntax](frame) for frame in array]
    half = streams[2][: len(streams[2]) // 2]
    closed = [] if syntax == uid.JPEGLosslessSV1 else [half + b"\xff\xd9"]  # libjpeg accepts an early end marker
    for streams[2] in [half, *closed]:
        with pytest.raises(InputError, match=r"short\.dcm"):
            io.read_volume(files.write(tmp_path / "short.dcm", array, syntax, streams))


@pytest.mark.parametrize("syntax", [*files.ENCODERS, uid.RLELossless], ids=lambda syntax: syntax.keyword)
def test_a_stream_of_another_size_than_the_header_fails(tmp_path, syntax):
    dataset = files.build(files.noise(), syntax)
    dataset.Rows = 41
    with pytest.raises(InputError, match=r"a\.dcm"):
        io.read_volume(files.save(dataset, tmp_path / "a.dcm"))


def test_a_blank_volume_fails_but_a_blank_slice_does_not(tmp_path):
    array = np.zeros((10, 40, 30), np.uint16)
    blank = io.open_volume(files.write(tmp_path / "blank.dcm", array))
    for read in (blank.read, blank.require_content):
        with pytest.raises(InputError, match=r"blank\.dcm is blank"):
            read()
    array[9, 1, 1] = 1
    source = io.open_volume(files.write(tmp_path / "a.dcm", array))
    np.testing.assert_array_equal(np.concatenate([part.array for part in source.chunks(4)]), array)


@pytest.mark.parametrize(
    "claim", [{"NumberOfFrames": 10**8}, {"Rows": 65535}, {"NumberOfFrames": 900, "Rows": 8000, "Columns": 8000}]
)
def test_a_size_past_the_limit_is_refused_before_memory_is_taken(tmp_path, claim):
    path = files.write(tmp_path / "huge.dcm", None, uid.JPEG2000Lossless, **claim)
    tracemalloc.start()
    with pytest.raises(InputError, match="The limits are"):
        io.read_volume(path)
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()


def test_one_slice_of_the_largest_clinical_volume_costs_one_slice(tmp_path):
    frame = np.zeros((2457, 1996), np.uint16)
    frame[:50, :50] = 700
    streams = [files.ENCODERS[uid.JPEG2000Lossless](frame)] * 114
    path = files.write(tmp_path / "a.dcm", np.broadcast_to(frame, (114, *frame.shape)), uid.JPEG2000Lossless, streams)
    tracemalloc.start()
    grey = io.read_volume(path, slices=113).windowed(0)
    assert tracemalloc.get_traced_memory()[1] < 4 * frame.nbytes
    tracemalloc.stop()
    assert grey.dtype == np.float32
    assert grey[0, 0] == pytest.approx(700 / 1023)


@pytest.mark.parametrize("budget", [1, 2])
def test_only_the_chosen_frames_are_decoded_within_the_thread_budget(tmp_path, monkeypatch, budget):
    calls, decode = [], pixels.decode_frame
    monkeypatch.setenv("OMP_NUM_THREADS", str(budget))
    monkeypatch.setattr(
        pixels, "decode_frame", lambda *args: (calls.append((args[1], threading.get_ident())), decode(*args))
    )
    io.read_volume(files.write(tmp_path / "a.dcm", None, uid.JPEG2000Lossless), slices=slice(1, 4))
    assert sorted(frame for frame, _ in calls) == [1, 2, 3]
    assert len({thread for _, thread in calls}) <= budget


def pillow_stream(tmp_path, frame, **options):
    Image.fromarray(frame).save(tmp_path / "frame.j2k", **options)
    return (tmp_path / "frame.j2k").read_bytes()


@pytest.mark.parametrize("reduce", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"progression": "RPCL", "precinct_size": (64, 64)},
        {"irreversible": True},
        {"plt": True},
        {"progression": "RLCP", "quality_layers": [20, 1]},
    ],
    ids=str,
)
def test_reduced_decoding_equals_openjpegs_own(tmp_path, reduce, options):
    array = files.noise((1, 160, 96))
    stream = pillow_stream(tmp_path, array[0], **options)
    with Image.open(tmp_path / "frame.j2k") as picture:
        picture.reduce = reduce
        picture.load()
        expected = np.asarray(picture).clip(max=1023)
    volume = io.open_volume(files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless, [stream])).read(reduce=reduce)
    np.testing.assert_array_equal(volume.array[0], expected)
    assert volume.spacing[1:] == pytest.approx((0.1 * 2**reduce, 0.2 * 2**reduce))


def test_reduced_pixels_lie_on_even_stored_pixels_of_an_odd_size(tmp_path):
    rows, columns = np.mgrid[:153, :98]
    array = (3 * rows + 4 * columns + 10).astype(np.uint16)[None]
    reduced = io.open_volume(files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless)).read(reduce=2).array
    assert reduced.shape == (1, 39, 25)
    np.testing.assert_allclose(reduced[:, :-1, :-1], array[:, ::4, ::4][:, :-1, :-1], atol=1)


@pytest.mark.parametrize(
    "options", [{"tile_size": (64, 64)}, {"quality_layers": [20, 1]}, {"progression": "CPRL"}], ids=str
)
def test_streams_that_cannot_be_cut_come_at_full_size(tmp_path, options):
    array = files.noise((1, 160, 96))
    stream = pillow_stream(tmp_path, array[0], **options)
    path = files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless, [stream])
    np.testing.assert_array_equal(io.open_volume(path).read(reduce=2).array[0], openjpeg.decode(stream))


def test_a_codestream_that_claims_a_huge_image_is_not_decoded(tmp_path):
    array = files.noise((1, 40, 30))
    stream = bytearray(imagecodecs.jpeg2k_encode(array[0], codecformat="j2k"))
    struct.pack_into(">2I", stream, 8, 90_000, 90_000)
    with pytest.raises(InputError, match="90000 x 90000"):
        io.read_volume(files.write(tmp_path / "a.dcm", array, uid.JPEG2000Lossless, [bytes(stream)]))


REAL_FILES = {
    "dicom-utils/jpeg2k_3d.dcm": None,
    "openrem/MG-Im-GE_Seno_1_ForPresentation.dcm": None,
    "openrem/MG-Im-GE_Seno_1_ForProcessing.dcm": None,
    "openrem/MG-Im-Hologic-PropProj.dcm": "Hologic's private format",
    "openrem/MG-RDSR-GEPristina-DBT.dcm": "radiation dose report",
    "pydicom-data/RG3_J2KR.dcm": "modality CR",
    "pydicom-data/eCT_Supplemental.dcm": "modality CT",
    "pydicom-data/emri_small.dcm": "modality MR",
    "pydicom-data/emri_small_RLE.dcm": "modality MR",
    "pydicom-data/emri_small_jpeg_2k_lossless.dcm": "modality MR",
    "pydicom-data/vlut_04.dcm": None,
}


@pytest.mark.parametrize(("name", "refusal"), REAL_FILES.items())
def test_real_files_are_read_as_pydicom_does_or_refused_with_the_reason(real_data, name, refusal):
    path = real_data / "dicom" / name
    if refusal:
        with pytest.raises(InputError, match=refusal):
            io.read_volume(path)
    if refusal is None or "modality" in refusal:
        array = io.open_volume(path, any_modality=True).read().array
        np.testing.assert_array_equal(array.squeeze(), pydicom.dcmread(path).pixel_array.squeeze())
