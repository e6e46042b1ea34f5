import numpy as np
import pytest

from benchmarks.simulated_marks import simulate_marks
from monai_dbt import InputError
from monai_dbt.metrics import evaluate, subgroups, summarise
from tests.studies import worked_example


def test_groups_are_read_at_the_threshold_of_the_whole_set():
    study = worked_example(pixel_mm=0.8, site=["x", "y", None, "y"], lesion_kind=["mass", "distortion"] * 2)
    table = subgroups(evaluate(*study, fps=[0.25, 1], bootstrap=0), ["size", "kind", "site"]).set_index("group")
    assert table[["lesions", "0.25", "1"]].T.to_dict("list") == {
        "under 10 mm": [2, 0, 0.5],
        "10 to 20 mm": [1, 1, 1],
        "20 mm and over": [1, 1, 1],
        "distortion": [2, 0, 0.5],
        "mass": [2, 1, 1],
        "x": [2, 0.5, 1],
        "y": [1, 1, 1],
        "(not given)": [1, 0, 0],
    }
    assert table.loc["y", ["volumes", "fps_at_0.25", "fps_at_1"]].tolist() == [2, 0.5, 1]


def test_groups_average_to_the_whole_even_with_ties():
    dataset, results = simulate_marks(60, seed=0)
    results.marks["score"] = results.marks["score"].round()
    dataset.cases["age"], dataset.cases["all"] = np.arange(120) % 40 + 40, "one"
    evaluation = evaluate(dataset, results, bootstrap=100)
    table, whole = subgroups(evaluation, ["age", "kind", "all"]), evaluation.estimates()["mean_sensitivity"]
    assert table["group"][:4].tolist() == ["40 to 49", "50 to 59", "60 to 69", "70 to 79"]
    for _, rows in table.groupby("column"):
        assert np.average(rows["mean_sensitivity"], weights=rows["lesions"]) == pytest.approx(whole.value)
    assert table.iloc[-1][["low", "high"]].tolist() == pytest.approx([whole.low, whole.high], abs=1e-5)


def test_a_column_that_tells_patients_apart_is_no_automatic_group():
    summary = summarise(evaluate(*worked_example(name=["Ann", "Bo", "Cy", "Di"], site=list("xxyy")), bootstrap=0))
    assert {row["column"] for row in summary["subgroups"]} == {"size", "site"}


def test_an_unknown_column_is_named():
    with pytest.raises(InputError, match="Unknown column for subgroups 'sight'"):
        subgroups(evaluate(*worked_example(), bootstrap=0), ["sight"])
