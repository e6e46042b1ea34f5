import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_voi_lut

from monai_dbt import io
from tests.io import dicom_files as files

RAMP = np.arange(1024, dtype=np.uint16).reshape(1, 32, 32).repeat(2, axis=0)
X = RAMP.astype(float)


def windowed(tmp_path, voi, array=RAMP, shared=None, **attributes):
    path = files.write(tmp_path / "a.dcm", array, shared={"FrameVOILUTSequence": voi, **(shared or {})}, **attributes)
    return io.read_volume(path).windowed()


def table(entries, first=0, bits=16, vr="US"):
    data = [int(entry) for entry in entries] if vr == "US" else np.asarray(entries, "<u2").tobytes()
    return {"LUTDescriptor": ("US", [len(entries) % 65536, first, bits]), "LUTData": (vr, data)}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (None, ((X - 499.5) / 199 + 0.5).clip(0, 1)),
        ("LINEAR_EXACT", ((X - 500) / 200 + 0.5).clip(0, 1)),
        ("SIGMOID", 1 / (1 + np.exp(-4 * (X - 500) / 200))),
    ],
)
def test_the_first_of_several_windows_with_its_function(tmp_path, function, expected):
    voi = {"WindowCenter": [500, 300, 700], "WindowWidth": [200, 50, 900], "VOILUTFunction": function}
    np.testing.assert_allclose(windowed(tmp_path, voi), expected, atol=1e-6)


def test_a_frames_own_window_comes_before_the_shared_one(tmp_path):
    own = {"WindowCenter": [100, 2, 3, 4, 5], "WindowWidth": [200] * 5, "VOILUTFunction": "LINEAR_EXACT"}
    grey = windowed(tmp_path, {"WindowCenter": 512, "WindowWidth": 1024}, per_frame=[{}, {"FrameVOILUTSequence": own}])
    np.testing.assert_allclose(grey, [X[0] / 1023, (X[1] / 200).clip(0, 1)], atol=1e-6)


@pytest.mark.parametrize("vr", ["US", "OW"])
def test_a_table_is_applied_instead_of_the_windows(tmp_path, vr):
    entries = np.arange(60) ** 2
    voi = {
        "WindowCenter": [1, 2, 3],
        "WindowWidth": [9] * 3,
        "VOILUTFunction": "SIGMOID",
        "VOILUTSequence": table(entries, 100, 12, vr),
    }
    np.testing.assert_allclose(windowed(tmp_path, voi), entries[(X - 100).clip(0, 59).astype(int)] / 4095, atol=1e-6)


def test_a_table_count_of_zero_means_65536(tmp_path):
    entries = 65535 - np.arange(65536)
    np.testing.assert_allclose(
        windowed(tmp_path, {"VOILUTSequence": table(entries, vr="OW")}), 1 - X / 65535, atol=1e-6
    )


def test_the_window_applies_to_rescaled_values(tmp_path):
    rescale = {"PixelValueTransformationSequence": {"RescaleSlope": 2, "RescaleIntercept": -1024}}
    grey = windowed(tmp_path, {"WindowCenter": 0, "WindowWidth": 400, "VOILUTFunction": "LINEAR_EXACT"}, shared=rescale)
    np.testing.assert_allclose(grey, ((2 * X - 1024) / 400 + 0.5).clip(0, 1), atol=1e-6)


def test_a_modality_table_comes_before_the_window(tmp_path):
    voi = {"WindowCenter": 1000, "WindowWidth": 2000, "VOILUTFunction": "LINEAR_EXACT"}
    grey = windowed(tmp_path, voi, ModalityLUTSequence=table(np.arange(1024) * 3))
    np.testing.assert_allclose(grey, (3 * X / 2000).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("shape", [None, "INVERSE"])
def test_monochrome1_is_inverted_once_and_padding_stays_black(tmp_path, shape):
    padding = {"PixelPaddingValue": ("US", 4), "PixelPaddingRangeLimit": ("US", 0)}
    voi = {"WindowCenter": 512, "WindowWidth": 1024}
    grey = windowed(tmp_path, voi, PhotometricInterpretation="MONOCHROME1", PresentationLUTShape=shape, **padding)
    np.testing.assert_allclose(grey, np.where(X <= 4, 0, 1 - X / 1023), atol=1e-6)


def test_without_a_window_the_range_outside_the_padding_is_used_for_any_part(tmp_path):
    array = np.array([[[-2000, 100, 150, 150]] * 4, [[-2000, 200, 300, 300]] * 4], np.int16)
    path = files.write(
        tmp_path / "a.dcm",
        array,
        uid.ImplicitVRLittleEndian,
        shared={"FrameVOILUTSequence": None},
        BitsStored=16,
        PixelPaddingValue=("SS", -2000),
    )
    np.testing.assert_allclose(io.read_volume(path).windowed()[:, 0], [[0, 0, 0.25, 0.25], [0, 0.5, 1, 1]])
    np.testing.assert_allclose(io.read_volume(path, slices=0).windowed(0)[0], [0, 0, 0.25, 0.25])


@pytest.mark.parametrize("name", ["openrem/MG-Im-GE_Seno_1_ForPresentation.dcm", "pydicom-data/vlut_04.dcm"])
def test_real_tables_agree_with_pydicom(real_data, name):
    dataset = pydicom.dcmread(real_data / "dicom" / name)
    expected = apply_voi_lut(dataset.pixel_array, dataset) / (2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1)
    np.testing.assert_allclose(
        io.open_volume(dataset.filename, any_modality=True).read().windowed(0), expected, atol=1e-6
    )


def test_the_real_bcs_dbt_window(real_data):
    volume = io.read_volume(real_data / "dicom/dicom-utils/jpeg2k_3d.dcm")
    np.testing.assert_allclose(volume.windowed(), ((volume.array - 256.0) / 511).clip(0, 1), atol=1e-6)
