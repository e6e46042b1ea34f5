import numpy as np
import pytest
import torch
from ignite.engine import Engine
from monai.engines import SupervisedEvaluator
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


def box_dictionaries(convert, slice_axis=0, box="boxes", label="labels", score="labels_scores"):
    """The worked example as MONAI's 3D boxes. A lesion 10 slices deep reaches as far as a quarter of 20 slices."""

    def dictionary(table, depth):
        low = np.c_[table["y"], table["x"]]
        corners = np.stack([low, low + np.c_[table["height"], table["width"]]], axis=1).astype(float)
        ends = table["slice"].to_numpy()[:, None] + 0.5 + np.array([-depth, depth]) / 2
        corners = np.insert(corners, slice_axis, ends, axis=2).reshape(-1, 6)
        item = {box: corners, label: np.zeros(len(table), int), **({score: table["score"]} if "score" in table else {})}
        return {key: convert(np.array(values)) for key, values in item.items()}

    return [(dictionary(marks, 3), dictionary(lesions, 10)) for marks, lesions in volumes()]


@pytest.mark.parametrize("convert", [torch.tensor, np.asarray, np.ndarray.tolist])
@pytest.mark.parametrize("slice_axis", [0, 2])
def test_box_dictionaries_give_the_worked_example(convert, slice_axis):
    metric = FROCMetric(fps=RATES, box_key="box", label_key="label", slice_axis=slice_axis)
    metric(*zip(*box_dictionaries(convert, slice_axis, "box", "label", "label_scores"), strict=True))
    assert metric.aggregate() == pytest.approx(0.55)


def test_a_stock_evaluator_scores_box_dictionaries():
    pairs = box_dictionaries(torch.tensor)
    evaluator = SupervisedEvaluator(
        "cpu",
        [pairs[:3], pairs[3:]],
        torch.nn.Identity(),
        prepare_batch=lambda batch, *_, **__: tuple(map(list, zip(*batch, strict=True))),
        key_val_metric={"froc": FROCHandler(fps=RATES, output_transform=from_engine(["pred", "label"]))},
        decollate=False,
    )
    evaluator.run()
    assert evaluator.state.best_metric == pytest.approx(0.55)


def test_flat_boxes_are_rows_first_and_labels_choose_and_ignore():
    boxes = torch.tensor([[20.0, 10, 28, 18], [50, 50, 60, 60], [80, 80, 90, 90]])
    found = {"boxes": boxes.half(), "labels": torch.tensor([1, 1, 2]), "scores": torch.tensor([0.5, 1, 1]).bfloat16()}
    metric = FROCMetric(classes=[1])
    metric([found], [{"boxes": boxes, "labels": torch.tensor([1, -1, 2])}])
    metric([found | {"labels": [1, 2, 2]}], [{"x": [10], "y": [20], "width": [8], "height": [8], "slice": [0]}])
    assert (metric.curve().lesion_scores.tolist(), len(metric.curve().false_scores)) == ([0.5, 0.5], 0)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"box": [[0, 0, 5, 5]]}, "box_key"),
        ({"boxes": [[0, 0, 5, 5]]}, "score_key"),
        ({"boxes": [[0, 0, 5, 5, 1]], "scores": [1]}, "shape"),
        ({"boxes": [[9, 9, 5, 5]], "scores": [1]}, "ends before"),
        ({"boxes": [[0, 0, 5, 5]], "scores": [1, 2]}, "2 values"),
    ],
)
def test_a_wrong_dictionary_is_named(item, message):
    with pytest.raises(InputError, match=message):
        FROCMetric()([item], [{}])
