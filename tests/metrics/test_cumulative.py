import pytest
import torch
from ignite.engine import Engine
from monai.handlers import from_engine

from monai_dbt import InputError
from monai_dbt.engines import FROCHandler
from monai_dbt.metrics import FROCMetric
from tests.studies import worked_example

RATES = (0, 0.25, 0.5, 0.75, 1)


def volumes():
    dataset, results = worked_example(lesion_slices=20)
    return [[table[table["case"] == case] for table in (results.marks, dataset.lesions)] for case in "abcd"]


def test_batches_add_up_to_the_worked_example_until_reset():
    metric, (marks, lesions) = FROCMetric(fps=RATES), zip(*volumes(), strict=True)
    metric(marks[:3], lesions[:3])
    metric(marks[3:], lesions[3:])
    assert metric.aggregate() == pytest.approx(0.55)
    metric.reset()
    with pytest.raises(InputError, match="at least one lesion"):
        metric.aggregate()


def test_the_handler_scores_each_epoch_of_tensors_afresh():
    def tensors(table):
        return {name: torch.tensor(values.tolist()) for name, values in table.drop(columns="case").items()}

    batches = [[{"pred": tensors(marks), "label": tensors(lesions)}] for marks, lesions in volumes()]
    engine = Engine(lambda _, batch: batch)
    FROCHandler(fps=RATES, output_transform=from_engine(["pred", "label"])).attach(engine, "froc")
    assert engine.run(batches).metrics["froc"] == pytest.approx(0.55)
    assert engine.run(batches[1:2]).metrics["froc"] == 1


def test_empty_volumes_count_and_non_finite_scores_are_refused():
    box = {"x": [10], "y": [20], "width": [8], "height": [8], "slice": [3]}
    metric = FROCMetric()
    metric([{**box, "score": [0.9]}, {}, {}], [box, box, {}])
    assert (metric.aggregate(), metric.curve().volumes) == (0.5, 3)
    with pytest.raises(InputError, match="'score'"):
        metric([{**box, "score": [float("nan")]}], [box])
