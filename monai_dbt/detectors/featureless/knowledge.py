"""Stage 2: the regions that it compares, and the knowledge base of those whose truth is known."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import ndimage, stats

from monai_dbt.core.boxes import box_areas, box_centres
from monai_dbt.core.errors import InputError
from monai_dbt.core.files import content_key
from monai_dbt.detectors.featureless.planes import Planes, resize
from monai_dbt.detectors.featureless.settings import Scheme, StageTwo
from monai_dbt.io.source import VolumeSource
from monai_dbt.metrics.information import MAX_BINS, bin_regions, decision_index, mutual_information

_REGION_PER_MARK = 1.3  # where regions are in proportion to their marks
_SIDES_MM = (4.0, 100.0)
_EDGE_BLUR = 0.6  # in pixels


def cut_regions(slices: Planes, boxes: np.ndarray, places: np.ndarray, settings: StageTwo) -> np.ndarray:
    """Cut a square region around each box, as an ``(N, pixels, pixels)`` array of bytes.

    Each spans the grey values from its own lowest to its own highest. Beyond the image's edge the tissue is
    mirrored, and a slab ends at the first or last slice.

    Args:
        slices: the volume.
        boxes: ``(N, 4)`` boxes as (top, left, bottom, right), in millimetres.
        places: the index of each box's slice.
        settings: give the regions' size and the slab's thickness.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> slices = featureless.Planes.read(io.open_volume("cohort/images/sim0-00002.dcm"), pixel_mm=0.8)
        >>> featureless.cut_regions(slices, np.array([[20, 5, 30, 15]]), np.array([9]), featureless.StageTwo()).shape
        (1, 40, 40)
    """
    (step, *pixel), corner = slices.grid.spacing, np.array(slices.grid.corner[1:])
    in_proportion = (_REGION_PER_MARK * np.sqrt(box_areas(boxes))).clip(*_SIDES_MM)
    sides = in_proportion if settings.region_mm is None else np.full(len(boxes), settings.region_mm)
    reach = int(settings.slab_mm / 2 / step)
    regions = np.empty((len(boxes), settings.pixels, settings.pixels), np.float32)
    for region, centre, side, place in zip(regions, box_centres(boxes), sides, places, strict=True):
        low, high = (centre - side / 2 - corner) / pixel, (centre + side / 2 - corner) / pixel
        first, stop = np.floor(low).astype(int), np.ceil(high).astype(int)
        rows, columns = map(_mirrored, first, stop, slices.array.shape[1:])
        slab = slices.array[max(place - reach, 0) : place + reach + 1, rows[:, None], columns]
        region[:] = resize(slab.mean(axis=0, dtype=np.float32), (*(low - first), *(high - first)), region.shape)
    return bin_regions(regions, MAX_BINS)


def as_compared(regions: np.ndarray, settings: StageTwo) -> np.ndarray:
    """Turn regions into the bin numbers that mutual information compares.

    The settings' ``picture`` says whether those are of the grey values, in equal steps, or of the strength of edges,
    in equal shares.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.detectors.featureless import StageTwo, as_compared
        >>> as_compared(np.array([[[0, 100, 255]]], np.uint8), StageTwo(picture="grey", bins=4)).tolist()
        [[[0, 1, 3]]]
    """
    if settings.picture == "grey":
        return (regions.astype(np.uint16) * settings.bins // MAX_BINS).astype(np.uint8)
    blurred = ndimage.gaussian_filter(regions.astype(np.float32), (0, _EDGE_BLUR, _EDGE_BLUR))
    edges = np.hypot(*np.gradient(blurred, axis=(1, 2)))
    ranks = stats.rankdata(edges.reshape(len(regions), settings.pixels**2), "min", axis=1) - 1
    return (ranks * settings.bins // settings.pixels**2).astype(np.uint8).reshape(regions.shape)


def _mirrored(first: int, stop: int, size: int) -> np.ndarray:
    """The indices ``first`` to ``stop`` of an axis that is mirrored at both ends."""
    folded = np.arange(first, stop) % (2 * size)
    return np.minimum(folded, 2 * size - 1 - folded)


class Kind(IntEnum):
    """What a region shows: a candidate that hit a lesion, one that did not, or a random place in a normal breast.

    Examples:
        >>> from monai_dbt.detectors.featureless import Kind
        >>> [kind.name for kind in Kind]
        ['MASS', 'FALSE', 'NORMAL']
    """

    MASS = 0
    FALSE = 1
    NORMAL = 2


CUES = ("first_score", "calm", "margin", "log_sigma")
NEGATIVES: dict[Scheme, tuple[Kind, ...]] = {"A": (Kind.FALSE,), "B": (Kind.NORMAL,), "C": (Kind.FALSE, Kind.NORMAL)}
_LACKING = {
    Kind.MASS: "masses (candidates that hit a lesion). Add cases with lesions, or check pixel_mm and the sigmas",
    Kind.FALSE: "false candidates. Add cases, or choose scheme B",
    Kind.NORMAL: "normal regions. Add cases without lesions, or choose scheme A",
}


def key_of(name: str) -> int:
    """The number that stands for a patient or a case: 63 bits of the name's SHA-256."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8]) >> 1


def content_of(source: VolumeSource) -> int:
    """The number that stands for a volume's files, whatever their names; 0 for a volume in memory."""
    return key_of(content_key(source.files)) if source.files else 0


@dataclass(frozen=True, eq=False)
class KnownRegions:
    """Regions whose truth is known, as columns of equal length. ``RegionCollector`` makes them.

    Args:
        images: the regions, as (N, pixels, pixels) bytes.
        kinds: the ``Kind`` of each.
        patients: a number for each region's patient. No name is kept.
        volumes: likewise for its volume.
        cues: stage 1's ``first_score, calm, margin, log_sigma`` for each, with 0 where a search gives none.
        contents: a number for the content of its volume's files, or 0 where that is unknown.
        slices: the number of slices in its volume, or 0 where that is unknown.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> one_case = io.read_dataset("cohort").select(["sim0-00002"])
        >>> known = featureless.RegionCollector(featureless.make_settings())(one_case)
        >>> known[known.kinds == featureless.Kind.FALSE].images.shape[1:]
        (40, 40)
    """

    images: np.ndarray
    kinds: np.ndarray
    patients: np.ndarray
    volumes: np.ndarray
    cues: np.ndarray
    contents: np.ndarray
    slices: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> "KnownRegions":
        return KnownRegions(**{name: column[rows] for name, column in vars(self).items()})

    def table(self, indices: np.ndarray) -> pd.DataFrame:
        """The cues and these decision indices, for ``Blend``."""
        return pd.DataFrame(self.cues, columns=CUES).assign(decision_index=indices)

    @classmethod
    def joined(cls, parts: Sequence["KnownRegions"]) -> "KnownRegions":
        """The rows of all parts."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def checked(cls, columns: Mapping[str, np.ndarray], pixels: int) -> "KnownRegions":
        """From stored arrays, which must be those of ``vars(regions)``. A base of release 0.1 lacks the last two."""
        unknown = np.zeros(np.size(columns.get("kinds", ())), np.int64)
        columns = {"contents": unknown, "slices": unknown, **columns}
        if set(columns) != {field.name for field in fields(cls)}:
            raise InputError(f"a knowledge base has the arrays {', '.join(field.name for field in fields(cls))}")
        known, count = cls(**columns), columns["kinds"].size
        shapes = dict.fromkeys(columns, (count,)) | {"images": (count, pixels, pixels), "cues": (count, len(CUES))}
        if any(column.shape != shapes[name] for name, column in columns.items()) or known.images.dtype != np.uint8:
            raise InputError(f"the arrays do not hold {count:,} regions of {pixels} x {pixels} bytes")
        if not (np.isin(known.kinds, list(Kind)).all() and np.isfinite(known.cues).all()):
            raise InputError("a region has an unknown kind or a cue that is not finite")
        return known


class KnowledgeBase:
    """Compares regions with the known ones of a scheme. A query never meets its own patient's regions.

    Raises ``InputError`` unless masses, and each kind of negative in the scheme, come from two patients or more.

    Examples:
        >>> from monai_dbt import io
        >>> from monai_dbt.detectors import featureless
        >>> settings = featureless.make_settings(source="slices")
        >>> known = featureless.RegionCollector(settings)(io.read_dataset("cohort"))
        >>> knowledge = featureless.KnowledgeBase(known, settings.stage_two)
        >>> knowledge.decision_index(known.images[:3], patient=known.patients[0]).shape
        (3,)
    """

    def __init__(self, known: KnownRegions, settings: StageTwo):
        self.known, self.settings = known, settings
        self._kinds = (Kind.MASS, *NEGATIVES[settings.scheme])
        for kind in self._kinds:
            if (count := len(np.unique(known.patients[known.kinds == kind]))) < 2:
                raise InputError(
                    f"The knowledge base needs two or more patients, and has {count}, with {_LACKING[kind]}."
                )

    @cached_property
    def references(self) -> KnownRegions:
        """The known regions that the scheme compares with."""
        return self.known[np.isin(self.known.kinds, self._kinds)]

    def information(self, regions: np.ndarray) -> np.ndarray:
        """``(Q, len(references))`` mutual information (eq. 3) of ``Q`` regions from ``cut_regions``."""
        return mutual_information(as_compared(regions, self.settings), self._compared, self.settings.bins)

    def decision_index(self, regions: np.ndarray, patient: int) -> np.ndarray:
        """``(Q,)`` decision indices (eq. 4) of regions of the patient with this key."""
        references = self.references
        return decision_index(self.information(regions), references.kinds == Kind.MASS, references.patients != patient)

    def most_similar(self, region: np.ndarray, patient: int, count: int = 3) -> tuple[KnownRegions, np.ndarray]:
        """The ``count`` masses, then as many negatives, that share the most information with a region, and how much."""
        information = self.information(region[None])[0]
        order = np.argsort(-information, kind="stable")
        order = order[self.references.patients[order] != patient]
        is_mass = self.references.kinds[order] == Kind.MASS
        chosen = np.concatenate([order[is_mass][:count], order[~is_mass][:count]])
        return self.references[chosen], information[chosen]

    def extended(self, more: KnownRegions) -> "KnowledgeBase":
        """This base with more regions. Those of a volume that it holds already are replaced."""
        kept = self.known[~np.isin(self.known.volumes, more.volumes)]
        return KnowledgeBase(KnownRegions.joined([kept, more]), self.settings)

    @cached_property
    def _compared(self) -> np.ndarray:
        return as_compared(self.references.images, self.settings)
