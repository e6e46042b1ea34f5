"""An off-centre blob in a non-square, oblique volume lands on itself, whichever program wrote the annotation."""

import json

import highdicom as hd
import itk
import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pydicom
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation

from monai_dbt import io
from monai_dbt.engines.workflows.viewer_files import write_outputs
from tests.io import dicom_files as files

SHAPE, SPACING, ORIGIN = (9, 40, 28), (1.5, 0.3, 0.2), np.array([12.0, -40, 7])
AXES = Rotation.from_euler("xyz", [25, -40, 70], degrees=True).as_matrix().round(8)  # along a row, a column, the stack
BLOB, BOX = np.s_[5:8, 6:16, 17:25], [17, 6, 8, 10, 6, 3]
COLUMNS = ["x", "y", "width", "height", "slice", "depth"]
PATIENT = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"), "")
NEW = {"series_number": 9, "instance_number": 1, "manufacturer": "other"}


def blob():
    mask = np.zeros(SHAPE, np.uint8)
    mask[BLOB] = 1
    return mask


def write_volume(folder, layout="frames"):
    """The volume's files, one for each slice unless it is multi-frame."""
    array, cosines = files.noise(SHAPE, 400) + 600 * blob().astype("u2"), AXES.T[:2].ravel().tolist()
    sign = -1 if layout == "downwards" else 1
    positions = [(ORIGIN + sign * z * SPACING[0] * AXES[:, 2]).round(6).tolist() for z in range(SHAPE[0])]
    common = PATIENT | {"FrameOfReferenceUID": uid.generate_uid(), "ReferringPhysicianName": ""}
    if layout == "unplaced":
        return [files.write(folder / "v.dcm", array, **common, **files.bcs_quirks(SHAPE[0]))]
    if layout == "series":
        common |= {"ImageOrientationPatient": cosines, "PixelSpacing": list(SPACING[1:]), "SliceThickness": SPACING[0]}
        paths = files.write_series(folder, array, **common)
        for path, position in zip(paths, positions, strict=True):
            files.save(_with(path, ImagePositionPatient=position), path)
        return paths
    shared = {
        "PixelMeasuresSequence": {"PixelSpacing": list(SPACING[1:]), "SliceThickness": SPACING[0]},
        "PlaneOrientationSequence": {"ImageOrientationPatient": cosines},
    }
    frames = [{"PlanePositionSequence": {"ImagePositionPatient": position}} for position in positions]
    return [files.write(folder / "v.dcm", array, shared=shared, per_frame=frames, **common)]


def _with(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    return dataset


class Scene:
    def __init__(self, folder, layout="frames"):
        self.folder, self.paths = folder, write_volume(folder / "export", layout)
        self.headers = [pydicom.dcmread(path) for path in self.paths]
        self.series = self.headers[0].SeriesInstanceUID
        self.notes = folder / "notes"
        self.notes.mkdir()

    @property
    def image(self):
        """The volume as ITK, and so 3D Slicer, places it."""
        return itk.imread(str(self.paths[0]) if len(self.paths) == 1 else list(map(str, self.paths)))

    def place(self, *indices):
        """Where ITK puts continuous (slice, row, column) indices."""
        image = self.image
        steps = itk.array_from_matrix(image.GetDirection()) * image.GetSpacing()
        return (np.array(indices)[:, ::-1] @ steps.T + image.GetOrigin()).tolist()

    def as_itk(self, array):
        image, placed = itk.image_from_array(array), self.image
        image.SetSpacing(placed.GetSpacing())
        image.SetOrigin(placed.GetOrigin())
        image.SetDirection(placed.GetDirection())
        return image

    def markups(self, *markups):
        (self.notes / f"{self.series}.mrk.json").write_text(json.dumps({"markups": markups}))

    def imported(self, annotations=None):
        return io.import_dicom(self.folder / "export", self.folder / "set", annotations or self.notes)

    def boxes(self, annotations=None):
        done = self.imported(annotations)
        assert done.problems == [] and done.dataset.cases["labelled"].all()
        return done.dataset.lesions[COLUMNS].fillna(0).to_numpy(float)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.mark.parametrize("layout", ["frames", "downwards", "series", "unplaced"])
@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
def test_a_mask_written_by_itk(tmp_path, layout, suffix):
    scene = Scene(tmp_path, layout)
    drawn = (itk.array_from_image(scene.image) >= 600).astype(np.uint8)
    itk.imwrite(scene.as_itk(drawn), str(scene.notes / f"{scene.series}.{suffix}"))
    assert scene.boxes().tolist() == [BOX]


@pytest.mark.parametrize("form", ["reoriented", "cropped", "no geometry", "spacing only", "not transposed", "float"])
def test_a_mask_that_another_program_rearranged(scene, form):
    itk.imwrite(scene.as_itk(blob()), str(scene.folder / "mask.nii"))
    mask = nibabel.load(scene.folder / "mask.nii")
    mask = {
        "reoriented": mask.as_reoriented([[2, -1], [0, 1], [1, -1]]),
        "cropped": mask.slicer[10:27, 3:20, 4:],
        "no geometry": nibabel.Nifti1Image(blob().T, None),
        "spacing only": nibabel.Nifti1Image(blob().T, np.diag([*SPACING[::-1], 1])),
        "not transposed": nibabel.Nifti1Image(blob(), np.eye(4)),
        "float": nibabel.Nifti1Image(blob().T * 255.0, mask.affine),
    }[form]
    (scene.notes / scene.headers[0].SOPInstanceUID).mkdir()
    nibabel.save(mask, scene.notes / scene.headers[0].SOPInstanceUID / "reader 1.nii.gz")
    assert scene.boxes().tolist() == [BOX]


def test_labels_and_separate_pieces_are_lesions_but_skipped_slices_do_not_split_one(scene):
    mask = blob()
    mask[6] = 0
    mask[0:2, 30:33, 2:4], mask[2, 30:33, 2:4] = 1, 2
    itk.imwrite(scene.as_itk(mask), str(scene.notes / f"{scene.series}_mask.nrrd"))
    assert sorted(scene.boxes().tolist()) == [[2, 30, 2, 3, 1, 2], [2, 30, 2, 3, 2, 1], BOX]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("smaller", "another grid: it has 9 x 20 x 14 voxels (slices x rows x columns) and the volume 9 x 40 x 28"),
        ("shifted", "spacing, origin or directions differ"),
        ("half a voxel", "spacing, origin or directions differ"),
        ("finer", "spacing, origin or directions differ"),
        ("grey", "grey levels"),
        ("cut short", "cannot be read"),
    ],
)
def test_a_mask_that_does_not_fit_is_named_and_its_volume_is_never_normal(scene, form, cause):
    mask = scene.as_itk({"smaller": blob()[:, ::2, ::2].copy(), "grey": files.noise(SHAPE)}.get(form, blob()))
    mask.SetOrigin(scene.place((0, {"shifted": 3, "half a voxel": 0.5}.get(form, 0), 0))[0])
    mask.SetSpacing(np.array(SPACING[::-1]) / (2 if form == "finer" else 1))
    itk.imwrite(mask, str(path := scene.notes / f"{scene.series}.nii"))
    path.write_bytes(path.read_bytes()[: 900 if form == "cut short" else None])
    done = io.import_dicom(scene.folder / "export", scene.folder / "set", path, unannotated="normal")
    (problem,) = done.problems
    assert path.name in problem and cause in problem
    assert done.dataset.lesions.empty and done.dataset.cases["labelled"].tolist() == [False]


@pytest.mark.parametrize("layers", [1, 2])
def test_a_slicer_segmentation_that_is_cropped_and_has_layers(scene, layers):
    crop = blob()[4:, 2:20, 10:]
    image = scene.as_itk(crop + 1)
    if layers == 2:
        image = itk.image_from_array(np.stack([np.ones_like(crop), crop], -1), ttype=itk.VectorImage[itk.UC, 3])
    image.SetSpacing(scene.image.GetSpacing())
    image.SetDirection(scene.image.GetDirection())
    image.SetOrigin(scene.place((4, 2, 10))[0])
    segments = [("Left breast", 0, 1), ("Spiculated mass", 1, 1) if layers == 2 else ("Spiculated mass", 0, 2)]
    for number, segment in enumerate(segments):
        for key, value in zip(("ID", "Name", "Layer", "LabelValue"), (number, *segment), strict=True):
            image[f"Segment{number}_{key}"] = str(value)
    itk.imwrite(image, str(path := scene.notes / f"{scene.series}.seg.nrrd"), compression=True)
    path.write_bytes(path.read_bytes().replace(b"kinds: vector", b"kinds: list"))
    assert scene.boxes().tolist() == [BOX]
    assert io.read_dataset(scene.folder / "set").lesions["kind"].tolist() == ["mass"]


@pytest.mark.parametrize("layout", ["frames", "downwards", "series", "unplaced"])
@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_a_slicer_box_at_the_place_that_itk_gives(tmp_path, layout, system):
    scene, flip = Scene(tmp_path, layout), np.array([1, 1, 1] if system == "LPS" else [-1, -1, 1])
    roi = {
        "center": (scene.place((6, 10.5, 20.5))[0] * flip).tolist(),
        "orientation": (itk.array_from_matrix(scene.image.GetDirection()) * flip[:, None]).ravel().tolist(),
        "size": (np.array([8, 10, 3]) * scene.image.GetSpacing()).tolist(),
    }
    scene.markups({"type": "ROI", "coordinateSystem": system, **roi})
    assert scene.boxes().tolist() == [BOX]


def test_a_slicer_curve_or_line_gives_a_box_but_a_point_none(scene):
    def markup(kind, *indices):
        return {"type": kind, "controlPoints": [{"position": place} for place in scene.place(*indices)]}

    curve = markup("ClosedCurve", (6, 5.5, 20), (6, 9, 24.5), (6, 15.5, 21), (6, 11, 16.5))
    scene.markups(curve, markup("Line", (1, 29.5, 3.5), (1, 29.5, 9.5)))  # 1.2 mm: 6 columns or 4 rows
    assert scene.boxes().tolist() == [[*BOX[:5], 0], [4, 28, 6, 4, 1, 0]]
    scene.markups(markup("Fiducial", (6, 9, 20)))
    assert "Fiducial gives no size" in scene.imported().problems[0]


@pytest.mark.parametrize("layout", ["frames", "downwards", "series", "unplaced"])
@pytest.mark.parametrize("written", ["slicer", "nifti", "sr"])
def test_our_own_marks_come_back_on_the_same_voxels(tmp_path, layout, written):
    scene = Scene(tmp_path, layout)
    (case,) = io.import_dicom(tmp_path / "export", tmp_path / "set").dataset
    marks = pd.DataFrame([[*BOX, 5, 0.9], [1, 30, 6, 7, 0, 1, 0, 0.5]], columns=[*COLUMNS, "z", "score"])
    path, *_ = write_outputs(case, marks, tmp_path / "viewer", [written])
    expected = marks[COLUMNS].assign(depth=0) if written == "sr" else marks[COLUMNS]
    assert scene.boxes(path).tolist() == expected.to_numpy().tolist()


def test_a_mark_that_was_moved_in_slicer_replaces_ours_and_no_other_viewer_file_counts(scene):
    (case,), _ = io.find_cases(scene.folder / "export")
    marks = pd.DataFrame([[15, 6, 8, 10, 6, 3, 5, 0.9], [1, 30, 6, 7, 0, 1, 0, 0.5]], columns=[*COLUMNS, "z", "score"])
    folder = write_outputs(case, marks, scene.notes, ["sr", "nifti", "slicer", "png"])[0].parent
    moved = json.loads((folder / "marks.mrk.json").read_text())["markups"][0]
    moved["center"] = (moved["center"] + 2 * SPACING[2] * AXES[:, 0]).tolist()
    (folder / f"{moved.pop('name')}.mrk.json").write_text(json.dumps({"markups": [moved]}))
    assert scene.boxes().tolist() == [BOX, [1, 30, 6, 7, 0, 1]]


def write_seg(scene, pixels, kind="BINARY"):
    description = hd.seg.SegmentDescription(1, "one", codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
    hd.seg.Segmentation(
        scene.headers,
        pixels,
        kind,
        [description],
        series_instance_uid=hd.UID(),
        sop_instance_uid=hd.UID(),
        **NEW,
        **dict.fromkeys(("manufacturer_model_name", "software_versions", "device_serial_number"), "1"),
    ).save_as(scene.notes / "SEG0001")


@pytest.mark.parametrize("layout", ["frames", "downwards", "series"])
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation_written_by_highdicom(tmp_path, layout, kind):
    scene = Scene(tmp_path, layout)
    write_seg(scene, 0.1 + 0.8 * blob() if kind == "FRACTIONAL" else blob(), kind)
    assert scene.boxes().tolist() == [BOX]


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_dicom_segmentation_on_its_own_flipped_and_cropped_grid(scene, shift):
    volume = hd.Volume.from_attributes(
        array=blob()[::-1],  # highdicom's slices run against the normal
        image_position=scene.place((SHAPE[0] - 1, shift, 0))[0],
        image_orientation=AXES.T[:2].ravel().tolist(),
        pixel_spacing=SPACING[1:],
        spacing_between_slices=SPACING[0],
        coordinate_system="PATIENT",
    )
    write_seg(scene, volume[:, 30:2:-1, 25:5:-1])
    assert "another grid" in scene.imported().problems[0] if shift else scene.boxes().tolist() == [BOX]


def write_report(scene, *regions):
    tracked = hd.sr.TrackingIdentifier(hd.UID(), "lesion")
    groups = [
        hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracked, region, finding_type=codes.SCT.Mass)
        for region in regions
    ]
    person = hd.sr.ObserverContext(codes.DCM.Person, hd.sr.PersonObserverIdentifyingAttributes("Some^Reader"))
    report = hd.sr.MeasurementReport(hd.sr.ObservationContext(person), codes.SCT.Mammography, groups)
    hd.sr.Comprehensive3DSR(scene.headers, report[0], hd.UID(), sop_instance_uid=hd.UID(), **NEW).save_as(
        scene.notes / "SR0001"
    )


@pytest.mark.parametrize("layout", ["frames", "series"])
@pytest.mark.parametrize("shape", ["outline", "outlines", "ellipse", "circle", "in the patient"])
def test_a_dicom_report_written_by_highdicom(tmp_path, layout, shape):
    scene, corners = Scene(tmp_path, layout), [[17, 6], [25, 6], [25, 16], [17, 16], [17, 6]]

    def region(kind, points, index=6):
        image = scene.headers[index if layout == "series" else 0]
        frames = None if layout == "series" else [index + 1]
        shown_on = hd.sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, frames)
        return hd.sr.ImageRegion(kind, np.array(points, float), shown_on)

    places = np.array(scene.place(*[(6, y - 0.5, x - 0.5) for x, y in corners]))
    drawn, box = {
        "outline": ([region("POLYLINE", corners)], [*BOX[:5], 0]),
        "outlines": ([region("POLYLINE", corners, index) for index in (5, 7)], BOX),
        "ellipse": ([region("ELLIPSE", [[21, 6], [21, 16], [17, 11], [25, 11]])], [*BOX[:5], 0]),
        "circle": ([region("CIRCLE", [[21, 11], [24, 15]])], [16, 6, 10, 10, 6, 0]),
        "in the patient": (
            [hd.sr.ImageRegion3D("POLYGON", places, scene.headers[0].FrameOfReferenceUID)],
            [*BOX[:5], 0],
        ),
    }[shape]
    write_report(scene, *drawn)
    np.testing.assert_allclose(scene.boxes(), [box], atol=2e-3)


@pytest.mark.parametrize(
    ("layout", "key", "where"),
    [
        ("frames", "SeriesInstanceUID", {"Slice": 6}),
        ("frames", "SOPInstanceUID", {"Frame": 7}),
        ("series", "SOPInstanceUID", {}),
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_table_of_boxes(tmp_path, layout, key, where, suffix):
    scene = Scene(tmp_path, layout)
    row = {
        key: str(scene.headers[6 if layout == "series" else 0].get(key)),
        **where,
        "Depth": 3,
        "Patient name": "Secret",
    }
    row |= dict(zip(("X", "Y", "Width", "Height"), BOX, strict=False))
    if suffix == "csv":
        pd.DataFrame([row]).to_csv(scene.notes / "boxes.csv", sep=";", index=False)
    else:
        book = openpyxl.Workbook()
        book.active.append(["How to fill this in"])
        sheet = book.create_sheet()
        for cells in (["Lesions"], [], list(row), list(row.values())):
            sheet.append(cells)
        book.save(scene.notes / "boxes.xlsx")
    assert scene.boxes().tolist() == [BOX]
    assert "Secret" not in (tmp_path / "set/lesions.csv").read_text()
