"""Remakes the starter, the trained model that ships, and scores it.

    python benchmarks/starter.py OUT --films DIR [--slices DIR] [--install]

--films is a dataset of CBIS-DDSM's mammograms with masses. The model goes to OUT/models, and with --install also to
bundles/starter/models. It is scored on simulated volumes that it has not seen and, with --slices, on the masses in a
dataset of real DBT slices, which training never reads. Run again, the script goes on where it stopped.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

from starter_data import training_set

from monai_dbt import data, engines, io, load_detector, metrics
from monai_dbt.core import Dataset
from monai_dbt.data.simulation.settings import COHORT_PRESETS
from monai_dbt.detectors.slicewise.model import stored_network
from monai_dbt.detectors.store import read_description, starter_folder, write_model
from monai_dbt.metrics.evaluation import SLICE_FPS, VOLUME_FPS
from monai_dbt.reporting.tables import evaluation_text

FILM_FPS = 0.5  # Simulated tissue gives too few false marks to set a threshold for real tissue.
UNSEEN = {"cases": 60, "seed": 102, "settings": replace(COHORT_PRESETS["default"], split_shares=(0, 0, 1))}


def store(dataset: Dataset, run: Path, out: Path) -> None:
    """Write the run's trained tensors alone, as float16, with a threshold from the held-out films."""
    trained = {name: each.half() for name, each in stored_network(run).named_parameters() if each.requires_grad}
    description, listed = read_description(run / "models"), dataset.split("train")
    images = listed.select(listed.cases.drop_duplicates("image")["case"])  # Each volume is listed several times.
    description["trained_on"] |= {"cases": len(images), "lesions": len(images.lesions), "films_and_simulated": True}
    films = metrics.evaluate(dataset, io.read_results(run / "eval"), "centre", SLICE_FPS, bootstrap=0)
    threshold = {"score": films.threshold(FILM_FPS), "false_positives": FILM_FPS, "per": "film", "rule": "centre"}
    description["threshold"] = threshold | {"validation_cases": len(films.matches.cases)}
    write_model(out / "models", description | {"name": "starter", "trained_only": True}, trained)


def masses_only(dataset: Dataset) -> Dataset:
    """Other kinds of lesion count neither as misses nor as false marks. No case is training data here."""
    cases, lesions = dataset.cases.drop(columns="split", errors="ignore"), dataset.lesions
    return replace(dataset, cases=cases, lesions=lesions.assign(ignore=lesions["ignore"] | (lesions["kind"] != "mass")))


def score(out: Path, name: str, dataset: Dataset, rule: str, fps: tuple[float, ...]) -> None:
    results = engines.predict_cases(load_detector(out), list(dataset), out / name)
    print(name, evaluation_text(engines.write_evaluation(dataset, results, out / name, rule, fps)), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--films", type=Path, required=True)
    parser.add_argument("--slices", type=Path)
    parser.add_argument("--install", action="store_true")
    args = parser.parse_args()

    dataset, run = training_set(args.films, args.out / "data"), args.out / "run"
    if not (run / "eval" / "metrics.json").exists():
        engines.run_bundle("cunet", {"recipe": "starter", "dataset_dir": dataset, "output_dir": run})
    store(io.read_dataset(dataset), run, args.out)
    if args.install:
        shutil.copytree(args.out / "models", starter_folder() / "models", dirs_exist_ok=True)
    if args.slices:
        score(args.out, "real-masses", masses_only(io.read_dataset(args.slices)), "dbtex", SLICE_FPS)
    score(args.out, "simulated-volumes", data.simulate_cohort(args.out / "unseen", **UNSEEN), "centre", VOLUME_FPS)


if __name__ == "__main__":
    main()
