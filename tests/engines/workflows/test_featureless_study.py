import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from monai_dbt import io
from monai_dbt.cli.main import main
from monai_dbt.core.errors import InputError
from monai_dbt.detectors import featureless
from monai_dbt.metrics import evaluate

SETTINGS = featureless.make_settings(source="slices", candidates=6)


@pytest.fixture(scope="module")
def dataset(tiny_cohort):
    """With two cases declared normal, whatever the cohort holds."""
    dataset = io.read_dataset(tiny_cohort)
    return replace(dataset, lesions=dataset.lesions[~dataset.lesions["case"].isin(dataset.cases["case"][-2:])])


@pytest.fixture(scope="module")
def study(dataset):
    return featureless.Study(dataset, SETTINGS)


@pytest.mark.parametrize(("scheme", "region", "slab_mm"), [("A", "slice", 0), ("B", "slab", 5), ("C", "slice", 0)])
def test_the_study_scores_as_a_detector_of_that_scheme_does(dataset, study, scheme, region, slab_mm):
    settings = SETTINGS.changed(scheme=scheme, slab_mm=slab_mm, blend=False)
    knowledge = featureless.KnowledgeBase(featureless.RegionCollector(settings)(dataset), settings.stage_two)
    case = next(iter(dataset))
    marks = featureless.FeaturelessDetector(settings.stage_one, knowledge).predict(case)
    assert sorted(study.indices(scheme, region)[study.marks["case"] == case.id]) == pytest.approx(
        sorted(marks["score"])
    )


def test_the_table_and_the_full_size_agree_with_scikit_learn(study):
    expected = roc_auc_score(study.hits, study.indices("B", "slab"))
    assert study.areas(100).set_index(["scheme", "figure"]).loc[("B", "area"), "slab"] == pytest.approx(expected)
    sizes = study.sizes(3).query("scheme == 'B' and region == 'slab'")
    assert sizes.iloc[-1][["area", "deviation"]].tolist() == pytest.approx([expected, 0])
    assert len(sizes) > 1 and sizes["negatives"].is_monotonic_increasing


@pytest.mark.parametrize("sensitivity", [0.5, 0.915, 1])
def test_the_headline_is_a_point_of_scikit_learns_roc_curve(study, sensitivity):
    row = study.reduction(sensitivity, samples=100).set_index("scheme").loc["B"]
    false, found, thresholds = roc_curve(study.hits, study.indices("B"), drop_intermediate=False)
    first = np.argmax(found >= sensitivity)
    assert (row["removed"], row["threshold"]) == pytest.approx((1 - false[first], thresholds[first]))
    assert row["low"] <= row["removed"] <= row["high"]


def test_the_search_counts_as_the_evaluation_does(dataset, study):
    diseased = dataset.select(dataset.lesions["case"])
    row = featureless.search_sigmas(dataset, SETTINGS, SETTINGS.stage_one.sigmas_mm).iloc[0]
    results = study.results()["Stage 1"]
    own = replace(
        results,
        **{
            name: table[table["case"].isin(diseased.cases["case"])]
            for name, table in (("marks", results.marks), ("cases", results.cases))
        },
    )
    curve = evaluate(diseased, own, bootstrap=0).curve
    assert (row["sensitivity"], row["fps"]) == pytest.approx((curve.sensitivities[-1], curve.fps[-1]))


def test_among_equally_sensitive_sigmas_the_fewest_false_positives_win():
    table = pd.DataFrame(
        {
            "first_mm": [3.4, 4.76, 6],
            "second_mm": [6.12, 8.16, 9],
            "sensitivity": [0.93, 0.93, 0.5],
            "fps": [9.3, 7.7, 1],
        }
    )
    assert featureless.best_sigmas(table) == (4.76, 8.16)


def test_marks_on_ignored_lesions_are_not_known_as_anything(dataset):
    ignoring = replace(dataset, lesions=dataset.lesions.assign(ignore=True))
    counted, ignored = (featureless.RegionCollector(SETTINGS)(each) for each in (dataset, ignoring))
    assert np.array_equal(ignored.images, counted.images[counted.kinds == featureless.Kind.FALSE]) and len(
        ignored
    ) < len(counted)


def test_a_case_that_cannot_be_read_is_named(dataset):
    broken = replace(dataset, cases=dataset.cases.assign(image="/absent.dcm"))
    with pytest.raises(InputError, match="Case 'sim0-00000'"):
        featureless.Study(broken, SETTINGS)


def test_the_command_writes_every_table_and_figure(tiny_cohort, tmp_path, capsys):
    changes = json.dumps({"source": "slices", "candidates": 4})
    command = ["study", str(tiny_cohort), "--out", str(tmp_path), "--recipe", "default", "--settings", changes]
    assert main([*command, "--bootstrap", "100", "--sigmas", "2", "3", "4"]) == 0
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "sigmas",
        "sizes",
        "roc",
        "froc",
        "reduction",
        "before_after",
    }
    assert len(pd.read_csv(tmp_path / "sigmas.csv")) == 3
    assert "Scheme A" in json.loads((tmp_path / "comparison.json").read_text())["jafroc"]["values"]
    before, after = (
        json.loads((tmp_path / "study.json").read_text())["stage_one"],
        pd.read_csv(tmp_path / "reduction.csv"),
    )
    assert after["fps"].tolist() == pytest.approx((before["fps"] * (1 - after["removed"])).tolist())
    assert "partial area" in capsys.readouterr().out
