import math

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, generalized_box_iou

from monai_dbt.losses import (
    CUNetLoss,
    DenseOutput,
    GFLLoss,
    assign_atss,
    assign_fcos,
    distribution_loss,
    pyramid_locations,
)
from monai_dbt.losses.functional import paired_iou

STRIDES = (8, 16, 32)


def locations(side=64):
    return pyramid_locations([torch.empty(1, 1, side // stride, side // stride) for stride in STRIDES], STRIDES)


def assigned(rule, boxes, labels=None, side=64, **options):
    labels = torch.tensor([labels or [1] * len(boxes)])
    return rule(locations(side), torch.tensor([boxes], dtype=torch.float32), labels, **options)


def random_output(centerness=True):
    torch.manual_seed(0)
    grid, count = locations(), 64 + 16 + 4
    logits = torch.randn(1, count) if centerness else None
    distances, edges = 1 + 20 * torch.rand(1, count, 4), torch.randn(1, count, 4, 8)
    return DenseOutput(grid, torch.randn(1, count), logits, distances, edges, 8 / 7, torch.rand(1, 1, 4, 4))


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def two_bin_entropy(logits, place):
    logs, low = logits.log_softmax(0), math.floor(place)
    return -float((low + 1 - place) * logs[low] + (place - low) * logs[low + 1])


def test_the_loss_is_equation_8():
    output, (top, left, bottom, right) = random_output(), (9, 17, 41, 38)
    density = torch.rand(1, 1, 64, 64)
    terms = CUNetLoss()(output, torch.tensor([[[top, left, bottom, right]]]).float(), torch.tensor([[1]]), density)

    sums, positives, weights = dict.fromkeys(("classification", "centerness", "distribution", "box"), 0.0), 0, 0
    for i, ((row, column), stride) in enumerate(zip(*(part.tolist() for part in output.locations[:2]), strict=True)):
        p, true = sigmoid(output.class_logits[0, i]), [row - top, column - left, bottom - row, right - column]
        if min(true) <= 0 or stride > 8:
            sums["classification"] -= 0.75 * p**2 * math.log(1 - p)
            continue
        central = math.sqrt(min(true[::2]) / max(true[::2]) * min(true[1::2]) / max(true[1::2]))
        q, own = sigmoid(output.centerness_logits[0, i]), output.distances[0, i].tolist()
        shared, mine, truth = ((d[0] + d[2]) * (d[1] + d[3]) for d in (np.minimum(own, true), own, true))
        positives, weights = positives + 1, weights + central
        sums["classification"] -= 0.25 * (1 - p) ** 2 * math.log(p)
        sums["centerness"] -= central * math.log(q) + (1 - central) * math.log(1 - q)
        sums["box"] -= central * math.log(shared / (mine + truth - shared))
        sums["distribution"] += (
            sum(two_bin_entropy(output.edge_logits[0, i, e], true[e] * 7 / 64) for e in range(4)) / 4
        )
    gaps = output.density[0, 0] - density.view(4, 16, 4, 16).mean((1, 3))
    assert positives == 12
    assert {name: float(value) for name, value in terms.items()} == pytest.approx(
        {
            "classification": sums["classification"] / positives,
            "centerness": sums["centerness"] / positives,
            "distribution": 0.25 * sums["distribution"] / positives,
            "box": sums["box"] / weights,
            "density": 0.1 * float((gaps**2 / 2).mean()),
        },
        rel=1e-4,
    )


def test_gfl_takes_the_iou_as_its_class_target():
    output, box = random_output(centerness=False), torch.tensor([[4.0, 6, 58, 60]])
    positive = assign_atss(output.locations, box[None], torch.tensor([[1]])).positive[0]
    centres, own = output.locations.centres, output.distances[0]
    boxes = torch.cat([centres - own[:, :2], centres + own[:, 2:]], 1)
    quality, p = box_iou(boxes, box)[:, 0] * positive, output.class_logits[0].sigmoid()
    focal = -((quality - p) ** 2 * (quality * p.log() + (1 - quality) * (1 - p).log())).sum() / positive.sum()
    giou = (p * (1 - generalized_box_iou(boxes, box)[:, 0]))[positive].sum() / p[positive].sum().clamp(min=1)
    terms = GFLLoss()(output, box[None], torch.tensor([[1]]))
    torch.testing.assert_close((terms["classification"], terms["box"]), (focal, 2 * giou))


def test_overlap_equals_torchvision():
    corners = torch.rand(40, 2, 2, generator=torch.Generator().manual_seed(0)).sort(1).values.view(40, 4) * 50
    torch.testing.assert_close(paired_iou(corners[:, None], corners), box_iou(corners, corners))
    torch.testing.assert_close(paired_iou(corners[:, None], corners, True), generalized_box_iou(corners, corners))


def test_a_target_beyond_the_last_bin_is_clamped():
    logits = torch.tensor([0.0, 1, 2])
    assert distribution_loss(logits, torch.tensor(9.0)) == pytest.approx(-logits.log_softmax(0)[2])


@pytest.mark.parametrize(("side", "strides"), [(40, {8}), (140, {16}), (400, {32})])
def test_a_lesion_goes_to_the_level_of_its_size(side, strides):
    targets = assigned(assign_fcos, [[250 - side / 2] * 2 + [250 + side / 2] * 2], side=512, centre_radius=1.5)
    assert set(locations(512).strides[targets.positive[0]].tolist()) == strides


@pytest.mark.parametrize("rule", [assign_fcos, assign_atss])
def test_a_lesion_between_locations_still_has_one(rule):
    targets = assigned(rule, [[13, 21, 15, 23]])
    assert locations().centres[targets.positive[0]].tolist() == [[12, 20]]


def test_the_smaller_of_two_lesions_wins():
    targets = assigned(assign_fcos, [[0, 0, 60, 60], [8, 8, 16, 16]])
    assert targets.distances[0, 9].tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize("rule", [assign_fcos, assign_atss])
def test_ignored_and_padding_boxes_are_no_targets(rule):
    targets = assigned(rule, [[0, 0, 10, 18], [30, 30, 60, 60]], [-1, 0])
    assert not targets.positive.any()
    assert locations().centres[~targets.counted[0]].tolist() == [[4, 4], [4, 12], [8, 8]]
