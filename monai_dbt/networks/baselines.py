"""torchvision's RetinaNet and Faster R-CNN heads, on our backbone and pyramid and under our contract."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign

from monai_dbt.core.boxes import LESION
from monai_dbt.networks.dense import DetectionNetwork, pack_candidates
from monai_dbt.networks.spec import STRIDES

_SWAP = [1, 0, 3, 2]  # torchvision's boxes put the column first.
_PROPOSALS = 128


class RetinaNet(DetectionNetwork):
    """One candidate for each anchor. Ignored boxes count as background."""

    def __init__(self, backbone: torch.nn.Module, neck: torch.nn.Module, channels: int):
        super().__init__(backbone, neck)
        self.model = detection.RetinaNet(_Features(channels), num_classes=1, anchor_generator=_anchors())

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

    def __init__(self, backbone: torch.nn.Module, neck: torch.nn.Module, channels: int):
        super().__init__(backbone, neck)
        self.model = detection.FasterRCNN(
            _Features(channels),
            rpn_anchor_generator=_anchors(),
            rpn_post_nms_top_n_train=4 * _PROPOSALS,
            rpn_post_nms_top_n_test=_PROPOSALS,
            box_roi_pool=MultiScaleRoIAlign([str(stride) for stride in STRIDES], output_size=7, sampling_ratio=2),
            box_head=TwoMLPHead(channels * 7 * 7, 4 * channels),
            box_predictor=FastRCNNPredictor(4 * channels, num_classes=2),
            box_batch_size_per_image=_PROPOSALS // 2,
        )

    def candidates(self, levels: Sequence[Tensor]) -> Tensor:
        images, features, rpn, heads = _images(levels), _named(levels), self.model.rpn, self.model.roi_heads
        with torch.autocast(images.tensors.device.type, enabled=False):
            proposals, _ = rpn.eval()(images, features)
            rpn.train(self.training)
            pooled = heads.box_roi_pool(features, proposals, images.image_sizes)
            logits, offsets = heads.box_predictor(heads.box_head(pooled))
            boxes = heads.box_coder.decode(offsets, proposals)[:, 1, _SWAP]
        rows = pack_candidates(boxes[None], logits.softmax(-1)[None, :, 1])[0].split(list(map(len, proposals)), 1)
        return torch.stack([F.pad(each, (0, _PROPOSALS - each.shape[1])) for each in rows])

    def loss(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        levels, _ = self.pyramid(self.backbone(batch["image"]))
        images, features, targets = _images(levels), _named(levels), _targets(batch, label=1)
        with torch.autocast(images.tensors.device.type, enabled=False):
            proposals, first = self.model.rpn(images, features, targets)
            _, second = self.model.roi_heads(features, proposals, images.image_sizes, targets)
        return first | second


class _Features(torch.nn.Identity):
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
