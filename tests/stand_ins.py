"""A detector for tests of what surrounds detection. It needs no torch and takes no time."""

import numpy as np
import pandas as pd

from monai_dbt import io
from monai_dbt.core import Detection
from monai_dbt.detectors.base import Detector


class BrightestVoxel(Detector):
    def __init__(self, name="brightest voxel", score=0.9):
        self.name, self.score = name, score

    def detect(self, case):
        array = io.read_case(case).array
        z, y, x = map(int, np.unravel_index(array.argmax(), array.shape))
        mark = {"x": x - 3.0, "y": y - 3.0, "width": 7.0, "height": 7.0, "slice": z, "z": z, "depth": 1}
        return Detection(pd.DataFrame([mark | {"score": self.score}]), array.shape)

    def describe(self):
        return {"model": self.name, "checksums": [self.name], "threshold": {"score": 0.5, "per": "volume"}}
