"""A seeded breast, defined in millimetres and drawn one layer at a time on any grid."""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from scipy.ndimage import uniform_filter
from scipy.optimize import brentq
from scipy.spatial.transform import Rotation

from monai_dbt.physics import anatomy
from monai_dbt.physics.anatomy import Outline, Texture, grow_fibres, scatter_points
from monai_dbt.physics.masses import Mass, grow_mass
from monai_dbt.physics.solids import EDGE_MM, Ellipsoids, paint_tubes

_SURVEY_MM = 2.5  # The coarse grid on which density is set and masses are placed.
_LOBULE_LIMIT = 1.5  # In radii: how far a fat lobule can claim space from its neighbours.
_OBSCURING_SHARE = 0.25  # A mass is obscured where at least this much of the tissue around it is gland.
_COMPRESSION_SPREAD = 0.04  # Of the thickness, between the views of one woman.
_DENSEST = 0.7
_MM3_PER_ISLAND = 1.4e5
_SKIN_MM = 1.3


class Breast:
    """A compressed left breast: skin, fat lobules walled by ligaments, gland, ducts, vessels, muscle and masses.

    Positions are (z, y, x) in millimetres: z from the support, y from the middle row and x from the chest wall.

    Args:
        rng: decides everything that is left to chance.
        view: ``"cc"`` or ``"mlo"``.
        glandular_fraction: the share of gland in the tissue under the skin.
        scale: 1 is a breast of ordinary size.
        build: if given, decides the size and the outline in place of ``rng``. Views of one woman take generators
            with the same seed, and then differ only a little in size, as compression does.

    Examples:
        >>> import numpy as np
        >>> from monai_dbt.physics import Breast
        >>> rng = np.random.default_rng(0)
        >>> breast = Breast(rng, "cc", glandular_fraction=0.1, scale=0.4)
        >>> breast.add_mass(rng, "round", size_mm=8, obscured=False).shape
        'round'
    """

    def __init__(
        self,
        rng: np.random.Generator,
        view: str,
        glandular_fraction: float,
        scale: float = 1.0,
        build: np.random.Generator | None = None,
    ) -> None:
        thickness = (build or rng).normal(70 - 80 * glandular_fraction, 14)  # Dense breasts are thinner.
        thickness *= rng.normal(1, _COMPRESSION_SPREAD) if build else 1
        self.outline = outline = Outline(build or rng, view, float(np.clip(thickness, 28, 95)), scale)
        self.masses: list[Mass] = []
        self._focus = outline.nipple + np.array([0, 0, 0.35 * outline.length])  # The tissue's grain converges here.
        cells = 128 if scale > 0.5 else 64
        self._clouds = Texture(rng, cells, 1.5, rng.uniform(14, 28), 3.6)
        self._grain = Texture(rng, cells, 0.45, rng.uniform(3.5, 6), 3.0)
        self._lobules = self._grow_lobules(rng)
        self._fibres = grow_fibres(rng, outline)
        self._nipple = Ellipsoids(outline.nipple[None], np.diag(rng.uniform((4, 4, 2), (6, 6, 4.5)) * scale**0.5)[None])
        self._gland_centre = outline.nipple[1:] + outline.length * rng.normal((-0.08, -0.38), (0.15, 0.06))
        self._islands = self._grow_islands(rng)

        depth, rows, columns = outline.extent
        spans = ((0, depth), (-rows / 2, rows / 2), (0, columns))
        self._survey = z, y, x = [np.arange(low + _SURVEY_MM / 2, high, _SURVEY_MM) for low, high in spans]
        plan = _Plan(self, y, x)
        scores, _ = np.stack([plan.scores(height) for height in z], axis=1)
        self._under_skin = np.stack([_under_skin(plan.inset, plan.level(height), outline.rim) for height in z])
        self._under_skin[:, plan.muscle > 0] = 0
        inside = scores[self._under_skin > _SKIN_MM]
        self._threshold = brentq(lambda at: _gland_share(inside - at).mean() - glandular_fraction, -50, 50)
        self._gland = _gland_share(scores - self._threshold) * (self._under_skin > _SKIN_MM)

    def add_mass(self, rng: np.random.Generator, shape: str, size_mm: float, obscured: bool) -> Mass | None:
        """Put a mass within gland, or clear of most of it, as far as this breast allows. None if there is no room."""
        return self.place_mass(rng, grow_mass(rng, shape, size_mm, 0.55 * self.outline.thickness), obscured)

    def place_mass(
        self, rng: np.random.Generator, mass: Mass, obscured: bool, from_nipple_mm: float | None = None
    ) -> Mass | None:
        """``add_mass`` for a mass centred on the origin, and if given at about this distance from the nipple."""
        half = mass.body.bounds[1]
        points = np.stack(np.meshgrid(*self._survey, indexing="ij"), axis=-1) + rng.uniform(-0.5, 0.5, 3) * _SURVEY_MM
        room = self._under_skin > 0.8 * half.max() + min(4, 0.4 * self.outline.rim)
        room &= (np.abs(points - np.multiply(self.outline.extent, (0.5, 0, 0.5))) + half + 2 < self._half_box).all(-1)
        for other in self.masses:  # Apart even when seen from above, so that a mark is never ambiguous.
            low, high = other.body.bounds
            room &= ((points + half + 4 < low) | (points - half - 4 > high))[..., 1:].any(axis=-1)
        if from_nipple_mm is not None:
            room &= np.abs(np.linalg.norm(points - self.outline.nipple, axis=-1) - from_nipple_mm) < _SURVEY_MM
        if not room.any():
            return None

        around = uniform_filter(self._gland, np.round((2 * half + 6) / _SURVEY_MM).astype(int))[room]
        if obscured:
            suitable = around >= min(_OBSCURING_SHARE, np.quantile(around, 0.9))
        else:
            suitable = around <= max(_OBSCURING_SHARE, np.quantile(around, 0.25))
        odds = suitable * (around.astype(float) + 0.02)  # Masses arise in or near gland.
        chosen = rng.choice(len(odds), p=odds / odds.sum())
        self.masses.append(mass.moved(points[room][chosen], bool(around[chosen] >= _OBSCURING_SHARE)))
        return self.masses[-1]

    def layers(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> Iterator[np.ndarray]:
        """Attenuation per mm at each height of ``z``: (Y, X) float32."""
        plan = _Plan(self, y, x)
        for height in z:
            layer = _mix_tissues(plan.scores(height), np.float32(self._threshold), plan.ends)
            paint_tubes(layer, height, y, x, self._fibres, anatomy.FAT)
            for mass in self.masses:
                mass.paint(layer, height, y, x)
            _wrap_in_skin(layer, plan.inset, plan.muscle, plan.level(height), np.float32(self.outline.rim))
            self._nipple.paint(layer, height, y, x, anatomy.SKIN, EDGE_MM)
            yield layer

    @property
    def _half_box(self) -> np.ndarray:
        return np.divide(self.outline.extent, 2)

    def _grow_islands(self, rng: np.random.Generator) -> list[Ellipsoids]:
        """Patches of gland as large as masses, but laced with fat and without a margin."""
        outline = self.outline
        count = rng.poisson(np.prod(outline.extent) / _MM3_PER_ISLAND)
        middle = (outline.thickness / 2, *self._gland_centre)
        centres = rng.normal(
            middle, (0.13 * outline.thickness, 0.42 * outline.length, 0.2 * outline.length), (count, 3)
        )
        radii = rng.uniform((6, 3.5, 4), (11, 7, 8), (count, 3, 3))
        return [
            Ellipsoids(centre + rng.normal(0, 3, (3, 3)), parts[:, None] * np.eye(3))
            for centre, parts in zip(centres, radii, strict=True)
        ]

    def _grow_lobules(self, rng: np.random.Generator) -> Ellipsoids:
        """Ellipsoids that point at the nipple. Each point belongs to the nearest; ligaments run where two meet."""
        radii = np.array([4.6, 4.8, 10.0]) * rng.uniform(0.85, 1.25)
        centres = scatter_points(rng, self.outline, 4.2 * radii.prod())
        _, dy, dx = (self._focus - centres).T
        turns = np.column_stack([-np.arctan2(dy, dx), np.zeros((len(dy), 2))]) + rng.normal(0, 0.3, centres.shape)
        sizes = radii * rng.lognormal(0, 0.2, (len(dy), 1)) * rng.lognormal(0, 0.12, centres.shape)
        return Ellipsoids(centres, Rotation.from_euler("xyz", turns).as_matrix() * sizes[:, None])


class _Plan:
    """What all layers of a breast share on one (y, x) grid."""

    def __init__(self, breast: Breast, y: np.ndarray, x: np.ndarray) -> None:
        self._breast, self._y, self._x = breast, y, x
        outline = breast.outline
        self.inset, self.muscle = outline.inset(y, x), outline.muscle_depth(y, x)
        self.ends = ((self.inset > -EDGE_MM) * np.arange(1, len(x) + 1)).max(axis=1)  # Beyond these columns is air.

        dy, dx = y[:, None] - breast._focus[1], breast._focus[2] - x
        across, along = np.arctan2(dy, dx) * outline.length, np.hypot(dy, dx)
        across += 2.5 * np.sin(along / 9 + across / 14)
        self._cloud_points = np.stack([across, 0.65 * along]).astype(np.float32)
        self._grain_points = np.stack([across, 0.45 * along + 0.1 * across]).astype(np.float32)

        centre_y, centre_x = breast._gland_centre
        spread = ((y[:, None] - centre_y) / 0.62) ** 2 + ((x - centre_x) / 0.45) ** 2
        behind = np.maximum(1 - np.minimum(x, -self.muscle) / (0.22 * outline.length), 0)  # Fat lines the chest wall.
        self._bias = (-1.1 * spread / outline.length**2 - 1.5 * np.minimum(behind, 2)).astype(np.float32)

    def level(self, z: float) -> np.float32:
        """0 in the middle of the breast and 1 at the support or the paddle."""
        return np.float32(abs(2 * z / self._breast.outline.thickness - 1))

    def scores(self, z: float) -> np.ndarray:
        """(2, Y, X): the tendency to be gland, and the share of ligament."""
        breast = self._breast
        found = breast._lobules.nearest_two(z, self._y, self._x, _LOBULE_LIMIT)
        clouds = breast._clouds.sample(z, self._cloud_points, self.ends)
        for island in breast._islands:
            island.paint(clouds, z, self._y, self._x, 3.5, 4.0)
        grain = breast._grain.sample(z, self._grain_points, self.ends)
        _score(found, clouds, grain, self._bias, self.inset, self.level(z), np.float32(breast.outline.rim), self.ends)
        return found


_f = np.float32  # Keeps the kernels in single precision, which doubles their speed.
_Values = Any  # One number, or an array of them.


@numba.njit(nogil=True, cache=True, fastmath=True, inline="always")
def _clip(value: _Values) -> _Values:
    return np.minimum(np.maximum(value, _f(0)), _f(1))


@numba.njit(nogil=True, cache=True, fastmath=True)
def _gland_share(excess: _Values) -> _Values:
    """The share of gland at a score above the threshold. Even dense gland keeps some fat between its lobules."""
    return _f(_DENSEST) * _clip(_f(0.5) + _f(0.55) * excess)


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _under_skin(inset: _Values, level: _f, rim: _Values) -> _Values:
    """About how many mm lie between a point and the air; the rim's cross-section is half an ellipse."""
    outward = np.maximum(_f(1) - inset / rim, _f(0))
    return (_f(1) - np.sqrt(outward * outward + level * level)) * rim


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _score(
    found: np.ndarray,
    clouds: np.ndarray,
    grain: np.ndarray,
    bias: np.ndarray,
    inset: np.ndarray,
    level: _f,
    rim: _f,
    ends: np.ndarray,
) -> None:
    """Turn the squared distances to the two nearest lobules, in place, into the result of ``_Plan.scores``."""
    for row in range(len(ends)):
        first, second = found[0, row], found[1, row]
        for i in range(ends[row]):
            nearest = np.sqrt(first[i])
            gap = np.sqrt(second[i]) - nearest  # 0 on the wall between two lobules.
            subcutaneous = _clip(_f(1) - _under_skin(inset[row, i], level, rim) / (_f(0.55) * rim))
            crest = _clip(_f(1) - _f(3.5) * gap)  # Gland creeps along the walls.
            first[i] = (
                _f(0.75) * clouds[row, i]
                + _f(0.55) * grain[row, i]
                + _f(1.3) * crest
                + _f(0.7) * nearest
                + bias[row, i]
                - _f(3.5) * subcutaneous
            )
            whole = _clip(_f(0.6) + _f(0.25) * clouds[row, i] + _f(0.25) * grain[row, i])  # Walls are torn.
            second[i] = _clip(_f(1) - _f(8) * gap) * whole * _clip(_f(4) * (_f(_LOBULE_LIMIT) - nearest))


@numba.njit(nogil=True, cache=True, fastmath=True)
def _mix_tissues(scores: np.ndarray, threshold: _f, ends: np.ndarray) -> np.ndarray:
    layer = np.zeros(scores.shape[1:], np.float32)
    for row in range(len(ends)):
        for i in range(ends[row]):
            fibrous = max(_gland_share(scores[0, row, i] - threshold), scores[1, row, i])
            layer[row, i] = _f(anatomy.FAT) + _f(anatomy.GLAND - anatomy.FAT) * fibrous
    return layer


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _wrap_in_skin(layer: np.ndarray, inset: np.ndarray, muscle: np.ndarray, level: _f, rim: _f) -> None:
    """Add the muscle, a wedge that is thickest at the chest wall, then the skin, and clear the air."""
    for row in range(len(layer)):
        for i in range(layer.shape[1]):
            value, depth = layer[row, i], _under_skin(inset[row, i], level, rim)
            value += (_f(anatomy.MUSCLE) - value) * _f(0.45) * _clip(muscle[row, i] - _f(110) * level * level * level)
            value += (_f(anatomy.SKIN) - value) * _clip(_f(0.5) + (_f(_SKIN_MM) - depth) / _f(EDGE_MM))
            layer[row, i] = value * _clip(_f(0.5) + depth / _f(EDGE_MM))
