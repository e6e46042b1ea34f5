"""The protocol that every detector follows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from monai_dbt.core.dataset import Case
from monai_dbt.core.files import PathLike
from monai_dbt.core.results import Detection, Explanation
from monai_dbt.core.volume import Volume

if TYPE_CHECKING:
    from torch import Tensor

OPERATING_FPS = 2.0  # A stored threshold keeps this many false positives per volume, or per slice in 2D data.


class Detector(ABC):
    """Finds masses in one case at a time. Prediction, evaluation and reports know no more of it than this.

    Examples:
        >>> from monai_dbt import load_detector
        >>> marks = load_detector("model").predict("cohort/images/sim0-00002.dcm")
        >>> marks["case"].unique().tolist()
        ['sim0-00002']
    """

    @abstractmethod
    def detect(self, case: Case) -> Detection:
        """Marks in stored coordinates, best first. Raises ``InputError`` for a case that cannot be read."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain facts for results and reports. Nothing names a path or a case.

        ``model`` is a short name. A stored model adds ``checksums``, of its files, and may add a ``threshold``.
        """

    def detect_each(self, cases: Sequence[Case]) -> Iterator[Detection | Exception]:
        """Each case's detection in turn, or the error that stopped it. A detector may read ahead."""
        for case in cases:
            try:
                yield self.detect(case)
            except Exception as error:
                yield error

    def has_seen(self, case: Case) -> bool:
        """Whether the model is known to have been trained on this image, so that it must not be scored on it."""
        return False

    def explain(self, case: Case, mark: Mapping[str, Any] | pd.Series) -> Explanation | None:
        """What the detector saw at one of a case's marks, if it can show that."""
        return None

    def predict(self, source: "PathLike | Volume | Case | Tensor") -> pd.DataFrame:
        """The marks of a file, a series folder, a volume or a case, with the columns of ``marks.csv``.

        A ``MetaTensor`` is a volume ``(1, Z, Y, X)`` with its spacing, as ``LoadImaged`` gives it with ``DBTReader``.
        If it has since been cropped, resized or flipped, the marks are still in the coordinates of its file.
        """
        if isinstance(source, str | os.PathLike):
            case = Case(Path(Path(source).name.removesuffix(".gz")).stem, Path(source))
        elif isinstance(source, Case):
            case = source
        elif isinstance(source, Volume):
            case = Case("volume", source)
        else:
            from monai_dbt.transforms.tensors import as_volume, stored_marks

            return stored_marks(self.predict(as_volume(source)), source)
        marks = self.detect(case).marks
        marks.insert(0, "case", case.id)
        return marks
