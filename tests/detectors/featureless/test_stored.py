import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import monai_dbt
from monai_dbt.core.dataset import Case
from monai_dbt.core.errors import InputError
from monai_dbt.core.volume import Volume
from monai_dbt.detectors import featureless
from monai_dbt.detectors.store import read_description, read_tensors, write_model

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "v1" / "featureless"


def disc_in_ripples():
    y, x = np.ogrid[:120, :90]
    image = (x < 80) * (100 + 4 * np.sin(y / 1.3 + np.sin(x / 3)) * np.cos(x / 1.7))
    return Volume(np.where(np.hypot(y - 70, x - 30) < 12, 130, image)[None], (1.0, 0.5, 0.5))


def test_a_model_of_format_version_1_still_gives_its_marks():
    best = monai_dbt.load_detector(VERSION_1).predict(disc_in_ripples()).iloc[0]
    assert (best["x"] + best["width"] / 2, best["y"] + best["height"] / 2) == pytest.approx((30.5, 70.5), abs=1.2)
    scores = best[["first_score", "decision_index", "score"]].tolist()
    assert scores == pytest.approx([5.971, 0.0451, 1], rel=0.03)  # as when it was made


def test_saving_and_loading_changes_no_mark(tmp_path):
    detector = monai_dbt.load_detector(VERSION_1)
    featureless.save(detector, tmp_path)
    again = monai_dbt.load_detector(tmp_path)
    pd.testing.assert_frame_equal(again.predict(disc_in_ripples()), detector.predict(disc_in_ripples()))
    assert again.describe()["threshold"] == detector.describe()["threshold"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda arrays: arrays.pop("kinds"), "has the arrays"),
        (lambda arrays: arrays.update(images=arrays["images"][:, :9]), "do not hold"),
        (lambda arrays: arrays.update(images=arrays["images"].bfloat16()), "model.pt"),
        (lambda arrays: arrays.update(kinds=arrays["kinds"] + 7), "unknown kind"),
        (lambda arrays: arrays.update(kinds=arrays["kinds"] * 0), "false candidates"),
    ],
)
def test_a_damaged_knowledge_base_is_named(tmp_path, damage, words):
    arrays = read_tensors(VERSION_1)
    damage(arrays)
    write_model(tmp_path, read_description(VERSION_1), arrays)
    with pytest.raises(InputError, match=words):
        monai_dbt.load_detector(tmp_path)


def test_a_volume_without_candidates_has_no_marks():
    flat = np.ones((1, 40, 40))
    flat[:, :, 35:] = 0
    marks = monai_dbt.load_detector(VERSION_1).predict(Case("flat", Volume(flat, (1.0, 0.8, 0.8))))
    assert marks.empty and {"score", "decision_index"} <= set(marks)


def test_a_training_case_never_meets_its_own_regions(tiny_featureless, tiny_cohort):
    detector = monai_dbt.load_detector(tiny_featureless)
    case = next(iter(monai_dbt.io.read_dataset(tiny_cohort).split("train")))
    known = detector.knowledge.known
    others = known[known.patients != featureless.Scan(case, detector.settings).patient]
    without = replace(detector, knowledge=featureless.KnowledgeBase(others, detector.knowledge.settings))
    assert len(others) < len(known)
    pd.testing.assert_frame_equal(detector.predict(case), without.predict(case))
    assert not detector.predict(replace(case, patient="another")).equals(without.predict(case))


def test_a_stored_model_keeps_its_way_of_searching_and_claims_no_image(tmp_path, tiny_cohort):
    featureless.save(monai_dbt.load_detector(VERSION_1), tmp_path)
    for detector in map(monai_dbt.load_detector, (VERSION_1, tmp_path)):
        assert (detector.stage_one.margin, detector.stage_one.robust) == (0.5, False)
        assert not any(map(detector.has_seen, monai_dbt.io.read_dataset(tiny_cohort)))


def test_a_model_knows_its_training_images_by_content(tiny_featureless, tiny_cohort, tmp_path):
    detector, dataset = monai_dbt.load_detector(tiny_featureless), monai_dbt.io.read_dataset(tiny_cohort)
    seen, unseen = (next(iter(dataset.split(name))) for name in ("train", "test"))
    assert detector.has_seen(Case("renamed", Path(shutil.copy(seen.image, tmp_path / "copy.dcm"))))
    assert not detector.has_seen(replace(seen, image=unseen.image))
    assert not detector.has_seen(Case("memory", disc_in_ripples()))


@pytest.mark.parametrize(("slices", "per"), [(1, "slice"), (40, "volume")])
def test_the_threshold_keeps_two_false_marks_and_says_in_what(tiny_featureless, slices, per):
    trained = monai_dbt.load_detector(tiny_featureless)
    known = trained.knowledge.known
    knowledge = featureless.KnowledgeBase(replace(known, slices=known.slices * 0 + slices), trained.knowledge.settings)
    detector = featureless.FeaturelessDetector.fit(trained.stage_one, knowledge)
    false, threshold = known[known.kinds == featureless.Kind.FALSE], detector.describe()["threshold"]
    indices = [
        knowledge.decision_index(image[None], her)[0] for image, her in zip(false.images, false.patients, strict=True)
    ]
    assert threshold["per"] == per
    assert (detector.blend(false.table(indices)) >= threshold["score"] - 1e-12).sum() == 2 * len(set(known.volumes))


def test_no_name_is_stored(tiny_featureless):
    assert not any(b"sim0" in file.read_bytes() for file in (tiny_featureless / "models").iterdir())
