"""The starter's training set: film mammograms, the same films made to look like DBT slices, and simulated volumes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from scipy import ndimage
from tqdm import tqdm

from monai_dbt import data, io
from monai_dbt.core import Dataset
from monai_dbt.core.files import atomic_path
from monai_dbt.data.simulation.settings import COHORT_PRESETS

FILM_SIZE, FILM_PIXEL_MM = (480, 800), 0.3125  # Films state no pixel size. This takes each as 150 x 250 mm.
HELD_OUT_EVERY = 20  # One patient in so many is not trained on.
PLAIN_EVERY = 2  # One training film in so many is also used as it is.
SCALES = (0.5, 1.1)  # A restyled film's size is changed by such a factor, since DBT shows smaller masses than film.
VOLUMES = {"cases": 100, "seed": 100, "settings": replace(COHORT_PRESETS["default"], split_shares=(0.84, 0.16, 0))}
VOLUME_REPEATS = 10  # Lesions take turns in training, so each volume is listed this often to get its share.

BAND_SIGMAS = (1.5, 5, 16, 50)  # pixels
BAND_POWERS = np.array([1.9, 1.8, 1.1, 0])  # Each band's gain is a random number to this power.


def training_set(films: Path, out: Path) -> Path:
    """Write the dataset into ``out``, unless it is there. Its val split is simulated, and its test split film."""
    if (out / "cases.csv").exists():
        return out
    source, cases, lesions = io.read_dataset(films), [], []
    held_out = set(sorted(set(source.cases["patient"]))[::HELD_OUT_EVERY])
    for number, case in enumerate(tqdm(source, "Restyling", unit="film")):
        stored, rng = io.open_case(case).read().windowed(0), np.random.default_rng(number)
        film = np.asarray(Image.fromarray(stored).resize(FILM_SIZE, Image.Resampling.LANCZOS)).clip(0, 1)
        boxes = source.lesions[source.lesions["case"] == case.id].copy()
        boxes[["x", "y", "width", "height"]] *= np.tile(np.divide(FILM_SIZE, stored.shape[::-1]), 2)
        split = "test" if case.patient in held_out else "train"
        versions = {"restyled": (like_dbt(film, rng), rng.uniform(*SCALES))}
        if split == "train" and number % PLAIN_EVERY == 0:
            versions["plain"] = (film, 1.0)
        for style, (pixels, scale) in versions.items():
            name = f"{case.id}-{style}"
            with atomic_path(image := out / "images" / f"{name}.png") as partial:
                Image.fromarray((255 * pixels).round().astype(np.uint8)).save(partial, compress_level=1)
            row = {"case": name, "image": str(image.absolute()), "patient": case.patient, "split": split}
            cases.append(pd.DataFrame([row | {"pixel_mm": round(FILM_PIXEL_MM * scale, 3)}]))
            lesions.append(boxes.assign(case=name))

    volumes = data.simulate_cohort(out / "simulated", **VOLUMES)
    for turn, part in enumerate([volumes.split("val"), *[volumes.split("train")] * VOLUME_REPEATS]):
        cases.append(part.cases[["image", "patient", "split"]].assign(case=part.cases["case"] + f"-{turn}"))
        lesions.append(part.lesions.assign(case=part.lesions["case"] + f"-{turn}"))
    boxes = pd.concat(lesions, ignore_index=True)[["case", "x", "y", "width", "height", "slice", "depth", "ignore"]]
    io.write_dataset(Dataset(pd.concat(cases, ignore_index=True), boxes), out)
    return out


def like_dbt(film: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A film in 0..1 with a random look of a DBT slice: flat and sharp, with dark fat, bright skin and metal."""
    breast = _breast(film)
    inside, depth = breast.astype(np.float32), ndimage.distance_transform_edt(breast)

    # Reconstruction filters out the broad shading, and raises fine detail.
    levels = [film, *(_blurred(film * inside, sigma) / _blurred(inside, sigma).clip(1e-3) for sigma in BAND_SIGMAS)]
    gains = rng.uniform(1.25, 1.8) ** BAND_POWERS * np.exp(rng.uniform(-0.2, 0.2, 4))
    detail = np.tensordot(gains, -np.diff(levels, axis=0), 1) + rng.uniform(0, 0.3) * levels[-1]

    # A slice does not darken towards the skin.
    ring = depth.clip(0, 60).astype(int)
    profile = np.bincount(ring.ravel(), detail.ravel()) / np.bincount(ring.ravel()).clip(1)
    detail -= (profile - profile[-1])[ring] * (1.5 - ring / 60).clip(0, 1)

    # Fat is one dark grey. The film's bright frame is kept out of the measurement.
    core = np.s_[40:-40, 30:-30]
    fat, gland = np.quantile(detail[core][depth[core] > 8], [0.3, 0.99])
    knee = rng.uniform(0.1, 0.35)
    tissue = knee * np.logaddexp(0, ((detail - fat) / (gland - fat) - 0.1) / knee)
    image = rng.uniform(0.12, 0.25) + rng.uniform(0.4, 0.65) * tissue + rng.uniform(0, 0.015) * _noise(rng, 0.6)
    image += np.exp(-((depth / rng.uniform(2, 5)) ** 2)) * (rng.uniform(0.15, 0.5) * (1 + 0.6 * _noise(rng, 30))).clip(
        0
    )
    return (image * _blurred(inside, 0.7) + _metal(np.argwhere(depth > 10), rng)).clip(0, 1)


def _breast(film: np.ndarray) -> np.ndarray:
    """The largest bright piece. Eroding first parts it from labels and from the frame."""
    bright = ndimage.uniform_filter(film, 5) > 0.06
    bright[:12] = bright[-12:] = False
    pieces, _ = ndimage.label(ndimage.minimum_filter(bright, 31))
    largest = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    return ndimage.uniform_filter(ndimage.binary_fill_holes(ndimage.maximum_filter(largest, 31)) * 1.0, 11) > 0.5


def _metal(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rings like skin markers, bars like clips and dots like coarse calcifications, drawn at twice the size."""
    picture = Image.new("L", (2 * FILM_SIZE[0], 2 * FILM_SIZE[1]))
    draw = ImageDraw.Draw(picture)
    for _ in range(rng.poisson(1.5)):
        centre, kind, grey = (
            2 * rng.choice(places)[::-1],
            rng.choice(["ring", "bar", "dot"]),
            int(rng.uniform(100, 255)),
        )
        if kind == "ring":
            draw.circle(tuple(centre), rng.uniform(15, 45), outline=grey, width=int(rng.uniform(3, 9)))
        elif kind == "bar":
            draw.line([*centre, *(centre + rng.normal(0, 18, 2))], fill=grey, width=int(rng.uniform(5, 10)))
        else:
            draw.circle(tuple(centre), rng.uniform(3, 11), fill=grey)
    return _blurred(np.asarray(picture.reduce(2), np.float32) / 255, rng.uniform(0.4, 1.5))


def _noise(rng: np.random.Generator, sigma: float) -> np.ndarray:
    field = _blurred(rng.standard_normal(FILM_SIZE[::-1], np.float32), sigma)
    return field / field.std()


def _blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    """A wide Gaussian is applied to a smaller copy."""
    factor = max(int(sigma // 2), 1)
    small = ndimage.gaussian_filter(np.asarray(Image.fromarray(image).reduce(factor)), sigma / factor)
    return np.asarray(Image.fromarray(small).resize(FILM_SIZE, Image.Resampling.BILINEAR))
