"""RetinaNet, Faster R-CNN and Cascade R-CNN from torchvision's parts, on our backbone and under our contract."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads, fastrcnn_loss
from torchvision.ops import MultiScaleRoIAlign, clip_boxes_to_image, remove_small_boxes

from monai_dbt.core.boxes import LESION
from monai_dbt.networks.dense import DetectionNetwork, pack_candidates
from monai_dbt.networks.spec import STRIDES

_SWAP = [1, 0, 3, 2]  # torchvision's boxes put the column first.
_PROPOSALS = 128
# Cascade R-CNN's later stages: the overlap that makes a proposal positive, and the scale of the box offsets.
_LATER_STAGES = ((0.6, (20.0, 20.0, 10.0, 10.0)), (0.7, (30.0, 30.0, 15.0, 15.0)))


class RetinaNet(DetectionNetwork):
    """One candidate for each anchor. Ignored boxes count as background."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, channels: int):
        super().__init__(backbone, neck)
        self.model = detection.RetinaNet(_Features(channels), num_classes=1, anchor_generator=_anchors())
        for tower in (self.model.head.classification_head.conv, self.model.head.regression_head.conv):
            for block in tower:  # torchvision's fixed deviation lets almost nothing through a narrow tower.
                nn.init.kaiming_normal_(block[0].weight, nonlinearity="relu")

    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        output, anchors = self._head(levels)
        boxes = torch.stack(list(map(self.model.box_coder.decode_single, output["bbox_regression"], anchors)))
        return pack_candidates(boxes[..., _SWAP], output["cls_logits"][..., 0].sigmoid())

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        levels, _ = self.pyramid(self.backbone(batch["image"]))
        return self.model.compute_loss(_targets(batch, label=0), *self._head(levels))

    def _head(self, levels: Sequence[Tensor]) -> tuple[dict[str, Tensor], list[Tensor]]:
        output = {name: values.float() for name, values in self.model.head(levels).items()}
        return output, self.model.anchor_generator(_images(levels), [level.float() for level in levels])


class FasterRCNN(DetectionNetwork):
    """One candidate for each of 128 proposals. Ignored boxes count as background."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, channels: int):
        super().__init__(backbone, neck)
        self.model = _two_stages(channels)

    @property
    def stages(self) -> list[RoIHeads]:
        """The heads, each of which scores and refines the boxes of the one before."""
        return [self.model.roi_heads]

    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        images, features, rpn = _images(levels), _named(levels), self.model.rpn
        with torch.autocast(images.tensors.device.type, enabled=False):
            proposals, _ = rpn.eval()(images, features)
            rpn.train(self.training)
            votes = []
            for stage in self.stages:
                logits, _, proposals = _refined(stage, features, proposals, images)
                votes.append(logits)
        scores = torch.stack(votes).mean(0).softmax(-1)[None, :, 1]
        rows = pack_candidates(torch.cat(proposals)[None, :, _SWAP], scores)[0].split(list(map(len, proposals)), 1)
        return torch.stack([F.pad(each, (0, _PROPOSALS - each.shape[1])) for each in rows])

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        levels, _ = self.pyramid(self.backbone(batch["image"]))
        images, features, targets = _images(levels), _named(levels), _targets(batch, label=1)
        with torch.autocast(images.tensors.device.type, enabled=False):
            proposals, terms = self.model.rpn(images, features, targets)
            for number, stage in enumerate(self.stages):
                proposals, _, labels, wanted = stage.select_training_samples(proposals, targets)
                logits, offsets, boxes = _refined(stage, features, proposals, images)
                losses, suffix = fastrcnn_loss(logits, offsets, labels, wanted), f"_{number + 1}" if number else ""
                for name, value in zip(("loss_classifier", "loss_box_reg"), losses, strict=True):
                    terms[name + suffix] = value / 2**number
                boxes = [clip_boxes_to_image(each.detach(), images.image_sizes[0]) for each in boxes]
                proposals = [each[remove_small_boxes(each, 1.0)] for each in boxes]
        return terms


class CascadeRCNN(FasterRCNN):
    """Faster R-CNN with three stages, trained at overlaps of 0.5, 0.6 and 0.7 (Cai and Vasconcelos 2018).

    Each stage's loss weighs half as much as the one before. A candidate has the last box and the mean of the logits.
    """

    def __init__(self, backbone: nn.Module, neck: nn.Module, channels: int):
        super().__init__(backbone, neck, channels)
        self.later = nn.ModuleList(_two_stages(channels, *stage).roi_heads for stage in _LATER_STAGES)

    @property
    def stages(self) -> list[RoIHeads]:
        return [self.model.roi_heads, *self.later]


def _two_stages(channels: int, overlap: float = 0.5, scales: tuple[float, ...] | None = None) -> detection.FasterRCNN:
    return detection.FasterRCNN(
        _Features(channels),
        rpn_anchor_generator=_anchors(),
        rpn_post_nms_top_n_train=4 * _PROPOSALS,
        rpn_post_nms_top_n_test=_PROPOSALS,
        box_roi_pool=MultiScaleRoIAlign([str(stride) for stride in STRIDES], output_size=7, sampling_ratio=2),
        box_head=TwoMLPHead(channels * 7 * 7, 4 * channels),
        box_predictor=FastRCNNPredictor(4 * channels, num_classes=2),
        box_batch_size_per_image=_PROPOSALS // 2,
        box_fg_iou_thresh=overlap,
        box_bg_iou_thresh=overlap,
        bbox_reg_weights=scales,
    )


def _refined(
    stage: RoIHeads, features: dict[str, Tensor], proposals: list[Tensor], images: ImageList
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """A stage's logits and offsets for all proposals, and each image's boxes after them."""
    logits, offsets = stage.box_predictor(stage.box_head(stage.box_roi_pool(features, proposals, images.image_sizes)))
    boxes = stage.box_coder.decode(offsets, proposals)[:, 1]
    return logits, offsets, list(boxes.split(list(map(len, proposals))))


class _Features(nn.Identity):
    """Stands where torchvision expects a backbone."""

    def __init__(self, channels: int):
        super().__init__()
        self.out_channels = channels


def _anchors() -> AnchorGenerator:
    """Three sizes for each level, from 2 to 5 strides, since masses are small; three shapes."""
    sizes = tuple(tuple(round(stride * scale) for scale in (2, 3.2, 5)) for stride in STRIDES)
    return AnchorGenerator(sizes, ((0.5, 1.0, 2.0),) * len(STRIDES))


def _images(levels: Sequence[Tensor]) -> ImageList:
    """torchvision reads only the size of the images."""
    count, _, rows, columns = levels[0].shape
    size = (rows * STRIDES[0], columns * STRIDES[0])
    return ImageList(levels[0].new_empty((count, 0, *size)), [size] * count)


def _named(levels: Sequence[Tensor]) -> dict[str, Tensor]:
    return {str(stride): level.float() for stride, level in zip(STRIDES, levels, strict=True)}


def _targets(batch: Mapping[str, Tensor], label: int) -> list[dict[str, Tensor]]:
    lesions = [boxes[labels == LESION] for boxes, labels in zip(batch["boxes"], batch["labels"], strict=True)]
    return [{"boxes": each[:, _SWAP], "labels": each.new_full((len(each),), label).long()} for each in lesions]
