"""What every architecture promises."""

import pytest
import timm
import torch
from torchvision.models.detection.image_list import ImageList

from monai_dbt import InputError
from monai_dbt.data import collate_slices
from monai_dbt.networks import ARCHITECTURES, Backbone, build_network
from tests.runs import SMALL_NETWORK

BOX = [36.0, 10.0, 60.0, 26.0]


def small(architecture, **changes):
    torch.manual_seed(0)
    return build_network(architecture=architecture, weights="random", **SMALL_NETWORK | changes)


def batch_of(*boxes):
    samples = []
    for own in boxes:
        image = 0.1 * torch.randn(3, 96, 64)
        for row0, col0, row1, col1 in own:
            image[:, int(row0) : int(row1), int(col0) : int(col1)] += 2
        samples.append({"image": image, "boxes": own, "density": image[:1].clamp(0, 1)})
    return collate_slices(samples)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_forward_gives_candidates_in_either_mode_and_the_loss_reaches_every_weight(architecture):
    network, batch = small(architecture), batch_of([BOX], [])
    for training in (False, True):
        candidates = network.train(training)(batch["image"])
        assert candidates.shape[:2] == (2, 9) and candidates.dtype == torch.float32 and candidates.isfinite().all()
        assert (candidates[:, 2:4] >= candidates[:, :2]).all() and 0 <= candidates[:, 4].min() <= candidates[
            :, 4
        ].max() <= 1
        assert candidates[:, 5:].any() == (ARCHITECTURES[architecture].boundary != "point")
    sum(network.loss(batch).values()).backward()
    assert [name for name, each in network.named_parameters() if each.grad is None] == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_without_lesions_has_a_finite_loss(architecture):
    network = small(architecture, freeze_norm=True)
    air = collate_slices([{"image": torch.zeros(3, 64, 64), "boxes": [], "density": torch.zeros(1, 64, 64)}] * 2)
    total = sum(network.loss(air).values())
    total.backward()
    assert total.isfinite() and all(
        each.grad.isfinite().all() for each in network.parameters() if each.grad is not None
    )


@pytest.mark.parametrize(
    "architecture", ["cunet", "gfl", "retinanet", "faster_rcnn", pytest.param("cascade_rcnn", marks=pytest.mark.slow)]
)
def test_it_learns_a_box_with_rows_before_columns(architecture):
    network, batch = small(architecture), batch_of([BOX], [])
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(50):
        optimizer.zero_grad()
        sum(network.loss(batch).values()).backward()
        optimizer.step()
    candidates = network(batch["image"])[0].detach()
    torch.testing.assert_close(candidates[:4, candidates[4].argmax()], torch.tensor(BOX), atol=5, rtol=0)


def test_modules_switch_off_down_to_fcos():
    names = {name: " ".join(small(name).state_dict()) for name in ("fcos", "fcos_cafpn", "fcos_cafpn_bdpm", "cunet")}
    has = {name: [part in text for part in ("attention", "bdpm", "correction")] for name, text in names.items()}
    assert list(has.values()) == [[False] * 3, [True, False, False], [True, True, False], [True] * 3]
    terms = small("cunet").loss(batch_of([BOX], []))
    assert set(terms) == {"classification", "centerness", "distribution", "box", "density"}


@pytest.mark.parametrize("k", [4, 32])
def test_any_k(k):
    assert small("cunet", bins=k).head.regress.out_channels == 4 * k


@pytest.mark.parametrize(("architecture", "bins"), [("fcos", 8), ("gfl", 8), ("cunet", 4), ("cunet", 8), ("cunet", 32)])
def test_every_kind_of_edge_can_start_at_one_distance(architecture, bins):
    head = small(architecture, bins=bins, start_distance=2.5).head
    _, edges = head([torch.zeros(1, 16, 2, 2)])
    torch.testing.assert_close(edges.distances, torch.full((1, 4, 4), 2.5), atol=0.1, rtol=0)


def test_a_narrow_retinanet_lets_its_input_through():
    tower, features = small("retinanet").model.head.classification_head.conv, torch.randn(2, 16, 24, 24)
    assert 0.3 < tower(features).square().mean().sqrt() < 3


def test_the_cascade_has_three_ever_stricter_stages():
    network = small("cascade_rcnn")
    assert [stage.proposal_matcher.high_threshold for stage in network.stages] == [0.5, 0.6, 0.7]
    assert len(network.loss(batch_of([BOX], []))) == 2 + 3 * 2


def test_the_two_stage_loss_is_torchvisions():
    network, batch = small("faster_rcnn"), batch_of([BOX])
    levels = network.pyramid(network.backbone(batch["image"]))[0]
    images, features = ImageList(batch["image"], [(96, 64)]), dict(zip(("8", "16", "32"), levels, strict=True))
    targets = [{"boxes": torch.tensor([BOX])[:, [1, 0, 3, 2]], "labels": torch.tensor([1])}]
    torch.manual_seed(1)
    proposals, expected = network.model.rpn(images, features, targets)
    expected |= network.model.roi_heads(features, proposals, images.image_sizes, targets)[1]
    torch.manual_seed(1)
    torch.testing.assert_close(network.loss(batch), expected)


def test_the_density_term_can_be_divided_by_the_positives_and_stays_bounded_without_any():
    cells = 2 * 6 * 4
    for boxes, positives in (([[32.0, 16, 48, 32]], 4), ([], 2)):
        batch = batch_of(boxes, [])
        mean, summed = (small("cunet", density_per_positive=each).loss(batch)["density"] for each in (False, True))
        torch.testing.assert_close(summed, mean * cells / positives)


def test_the_stem_and_the_statistics_stay_frozen():
    backbone = Backbone("resnet18", "random").train()
    frozen = {name.split(".")[1] for name, each in backbone.named_parameters() if not each.requires_grad}
    assert frozen == {"conv1", "bn1", "layer1"} and backbone.channels == [128, 256, 512]
    assert not any(each.training for each in backbone.modules() if isinstance(each, torch.nn.BatchNorm2d))


def test_weights_come_from_a_local_file(tmp_path):
    classifier = timm.create_model("resnet10t")
    torch.save(classifier.state_dict(), tmp_path / "weights.pth")
    backbone = Backbone("resnet10t", str(tmp_path / "weights.pth"))
    assert torch.equal(backbone.body.layer4[0].conv1.weight, classifier.layer4[0].conv1.weight)
    with pytest.raises(InputError, match="weights.pth"):
        Backbone("lcnet_035", str(tmp_path / "weights.pth"))


def test_missing_imagenet_weights_stop_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="give its path as weights"):
        Backbone("resnet18.a1_in1k")


@pytest.mark.parametrize("name", ["resnet19", "hf-hub:someone/model"])
def test_an_unknown_backbone_is_refused(name):
    with pytest.raises(InputError, match="timm has no model"):
        Backbone(name, "random")
