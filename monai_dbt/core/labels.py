"""What a box in a training sample stands for."""

LESION = 1
IGNORED = -1  #: neither lesion nor background: a lesion that is left out, out of focus or mostly cropped away
PADDING = 0  #: no target: fills a batch's boxes up to a common count, or marks a lesion's echo far out of focus
