import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from monai_dbt import InputError, io
from monai_dbt.cli.main import main
from tests.io import dicom_files as files


@pytest.fixture
def exported(tmp_path):
    for index, name in enumerate("abcd"):
        files.write(tmp_path / f"{name}.dcm", files.noise(seed=index))
    (tmp_path / "cases.csv").write_text(
        "case,image,patient,split,labelled\n007,a.dcm,p,train,1\n../up,b.dcm,q,test,1\nnormal,c.dcm,q,test,1\nunseen,d.dcm,r,test,0"
    )
    (tmp_path / "lesions.csv").write_text(
        "case,x,y,width,height,slice,depth,kind,ignore\n007,1,2,3,4,1,,mass,0\n../up,5,6,7,8.5,2,3,distortion,1"
    )
    assert main(["export", "coco", str(tmp_path), "--out", str(tmp_path / "coco")]) == 0
    return tmp_path / "coco"


def test_training_gets_lesion_slices_and_testing_whole_volumes(exported):
    train, test, unlabelled = (
        json.loads((exported / f"{name}.json").read_text()) for name in ("train", "test", "unlabelled")
    )
    assert [(image["case"], image["slice"]) for image in train["images"]] == [("007", 1)]
    assert (len(test["images"]), len(unlabelled["images"]), "annotations" in unlabelled) == (10, 5, False)
    slice_of = {image["id"]: image["slice"] for image in test["images"]}
    assert [(slice_of[a["image_id"]], a["bbox"], a["iscrowd"]) for a in test["annotations"]] == [
        (z, [5, 6, 7, 8.5], 1) for z in (1, 2, 3)
    ]
    picture = Image.open(exported / "images" / train["images"][0]["file_name"])
    np.testing.assert_allclose(picture, files.noise()[1] / 1023 * 255, atol=0.51)


def test_an_export_imports_again_with_whole_volumes_rebuilt(exported, tmp_path):
    assert main(["import", "coco", str(exported / "annotations.json"), "--out", str(tmp_path / "again")]) == 0
    dataset = io.read_dataset(tmp_path / "again")
    assert dataset.cases[["case", "patient", "split"]].to_numpy().tolist() == [
        ["007_s1", "p", "train"],
        ["../up", "q", "test"],
        ["normal", "q", "test"],
    ]
    expected = io.read_dataset(tmp_path).lesions.assign(case=["007_s1", "../up"], slice=[0, 2])
    pd.testing.assert_frame_equal(dataset.lesions, expected)
    assert [(io.open_case(case).shape, io.open_case(case).spacing[0]) for case in dataset] == [
        ((n, 40, 30), 0.5) for n in (1, 5, 5)
    ]


def test_a_new_export_leaves_no_split_of_the_old_one(exported, tmp_path):
    dataset = io.read_dataset(tmp_path)
    dataset.cases["split"] = "train"
    assert set(io.export_coco(dataset, exported)) == set(exported.glob("*.json"))


def test_an_export_never_overwrites_other_annotations(exported, tmp_path):
    (exported / "annotations.json").write_text('{"images": []}')
    with pytest.raises(InputError, match=r"annotations\.json was not written by an export"):
        io.export_coco(io.read_dataset(tmp_path), exported)
    assert (exported / "annotations.json").read_text() == '{"images": []}'


def test_detections_are_joined_in_depth(exported, tmp_path):
    images = json.loads((exported / "test.json").read_text())["images"]
    detections = [
        {"image_id": images[z]["id"], "bbox": [5, 6, 7, 8], "score": score}
        for z, score in ((1, 0.3), (2, 0.9), (3, 0.4), (7, 0.8))
    ]
    (tmp_path / "found.json").write_text(json.dumps(detections))
    assert io.read_coco_results(tmp_path / "found.json", exported / "test.json")["slice"].tolist() == [1, 2, 3, 2]
    command = [
        "import",
        "coco-results",
        str(tmp_path / "found.json"),
        "--out",
        str(tmp_path / "results"),
        "--annotations",
    ]
    assert main([*command, str(exported / "annotations.json")]) == 2  # it has a part of a volume
    assert main([*command, str(exported / "test.json")]) == 0
    results = io.read_results(tmp_path / "results")
    assert results.marks.to_numpy().tolist() == [["../up", 5, 6, 7, 8, 2, 1, 3, 0.9]]
    assert results.cases[["case", "status", "slices"]].to_numpy().tolist() == [["../up", "ok", 5], ["normal", "ok", 5]]


@pytest.mark.parametrize(
    ("detections", "message"),
    [
        ({"images": []}, "no list of box"),
        ([{"image_id": 2, "bbox": [1, 1, 1, 1]}], "box number 1 has no 'score'"),
        ([{"image_id": 99, "bbox": [1, 1, 1, 1], "score": 1}], "no image has the id 99"),
        ([{"image_id": 2, "bbox": [1, 1, 1], "score": 1}], "box number 1 does not have the numbers"),
    ],
)
def test_bad_detections_are_named(exported, tmp_path, detections, message):
    (tmp_path / "found.json").write_text(json.dumps(detections))
    with pytest.raises(InputError, match=message):
        io.read_coco_results(tmp_path / "found.json", exported / "test.json")


def test_someone_elses_coco_file_gives_the_published_boxes(real_data):
    folder = real_data / "cbis_ddsm_masses"
    dataset = io.import_coco(folder / "coco.json", patient_pattern="^([0-9]+)_")
    assert (len(dataset), dataset.cases["patient"].nunique()) == (1231, 691)
    ours, theirs = (
        d.lesions.sort_values(["case", "x"])[["x", "y", "width", "height"]] for d in (dataset, io.read_dataset(folder))
    )
    np.testing.assert_allclose(ours, theirs, atol=0.06)


def write_coco(folder, names, **content):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    (folder / "coco.json").write_text(json.dumps({"images": images, **content}))
    return folder / "coco.json"


def detected_cases(folder, names, detections, image_ids=None):
    (folder / "found.json").write_text(json.dumps([{"bbox": [1, 1, 2, 2], "score": 1} | each for each in detections]))
    return io.read_coco_results(folder / "found.json", write_coco(folder, names), image_ids)["case"].tolist()


@pytest.mark.parametrize(
    ("detections", "image_ids", "cases"),
    [
        ([{"image_id": 1, "file_name": "0001.png"}], None, ["0001"]),
        ([{"image_id": 1, "file_name": "D:\\val\\0001.png"}], None, ["0001"]),
        ([{"image_id": 1}, {"image_id": 3}], None, ["0001", "0003"]),  # 3 can only be a name
        ([{"image_id": 0}, {"image_id": 1}], None, ["0001", "0002"]),  # 0 can only be an id
        ([{"image_id": 1}], "name", ["0001"]),
        ([{"image_id": 1}], "id", ["0002"]),
    ],
)
def test_a_detection_finds_its_picture_whichever_tool_wrote_it(tmp_path, detections, image_ids, cases):
    assert detected_cases(tmp_path, ["0001.png", "0002.png", "0003.png"], detections, image_ids) == cases


@pytest.mark.parametrize(
    ("names", "detection", "message"),
    [
        (["0001.png", "0002.png"], {"image_id": 1}, "means 0002.png if it is COCO's id, but 0001.png if"),
        (["a/1.png", "b/1.png"], {"image_id": 1, "file_name": "1.png"}, "the name of 2 pictures"),
        (["a.png", "b.png"], {"image_id": 1, "file_name": "c.png"}, "the name of 0 pictures"),
    ],
)
def test_a_detection_that_could_be_on_another_picture_is_refused(tmp_path, names, detection, message):
    with pytest.raises(InputError, match=message):
        detected_cases(tmp_path, names, [detection])


@pytest.mark.parametrize("root", ["C:\\Users\\someone\\export\\", "/home/someone/export/", "../../export/"])
def test_paths_of_the_annotators_machine_find_their_pictures_and_boxes_are_clipped(tmp_path, root):
    for number, name in enumerate(("p1/cc.png", "p2/cc.png")):
        (tmp_path / "images" / name).parent.mkdir(parents=True)
        Image.new("L", (20, 30), number).save(tmp_path / "images" / name)
    boxes = [{"image_id": 1, "bbox": [12, 3, 10, 5]}]
    dataset = io.import_coco(write_coco(tmp_path, [f"{root}p1/cc.png", f"{root}p2/cc.png"], annotations=boxes))
    assert dataset.cases["image"].tolist() == [str(tmp_path / f"images/{name}/cc.png") for name in ("p1", "p2")]
    assert dataset.lesions[["case", "width"]].to_numpy().tolist() == [[dataset.cases["case"][1], 8]]
    assert "someone" not in dataset.cases["case"][0]
    with pytest.raises(InputError, match="would be the file"):
        io.import_coco(write_coco(tmp_path, ["a/cc.png", "b/cc.png"]), tmp_path / "images/p1")
