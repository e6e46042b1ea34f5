"""The pipeline that one would write first: pydicom, then torchvision's FCOS in eager float32 on each slice.

    python benchmarks/plain_pipeline.py FILE...

Its network is untrained and marks nothing, so it spends no time on boxes.
"""

import sys

import numpy as np
import pydicom
import torch
import torch.nn.functional as F
from torchvision.models.detection import fcos_resnet50_fpn
from torchvision.ops import box_iou, nms

SIZE = (1000, 500)


def build() -> torch.nn.Module:
    return fcos_resnet50_fpn(weights=None, weights_backbone=None, num_classes=1, min_size=SIZE[1], max_size=SIZE[0])


def read(path: str) -> np.ndarray:
    return pydicom.dcmread(path).pixel_array


def prepare(pixels: np.ndarray) -> torch.Tensor:
    top = float(pixels.max())
    slices = (torch.from_numpy(each.astype(np.float32))[None, None] / top for each in pixels)
    return torch.cat([F.interpolate(each, SIZE, mode="bilinear", antialias=True)[0] for each in slices])


@torch.inference_mode()
def predict(network: torch.nn.Module, slices: torch.Tensor) -> list[dict[str, torch.Tensor]]:
    last = len(slices) - 1
    return [network.eval()([slices[[max(z - 1, 0), z, min(z + 1, last)]]])[0] for z in range(len(slices))]


def merge(found: list[dict[str, torch.Tensor]]) -> list[list[tuple[torch.Tensor, float]]]:
    """Runs of overlapping boxes on three or more slices in a row."""
    runs, open_runs = [], []
    for each in found:
        kept, following = nms(each["boxes"], each["scores"], 0.5)[:100], []
        for box, score in zip(each["boxes"][kept], each["scores"][kept].tolist(), strict=True):
            overlaps = box_iou(box[None], torch.stack([run[-1][0] for run in open_runs]))[0] if open_runs else None
            if overlaps is not None and overlaps.max() > 0.5:
                following.append(open_runs.pop(int(overlaps.argmax())))
            else:
                runs.append([])
                following.append(runs[-1])
            following[-1].append((box, score))
        open_runs = following
    return [run for run in runs if len(run) >= 3]


if __name__ == "__main__":
    fcos = build()
    for file in sys.argv[1:]:
        print(len(merge(predict(fcos, prepare(read(file))))), "marks")
