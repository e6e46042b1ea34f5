"""From a public collection's tables to a checked dataset: choose the volumes, fetch them and import them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from monai_dbt.core.dataset import Dataset
from monai_dbt.core.errors import InputError, unknown_name
from monai_dbt.core.files import PathLike, fingerprint, lock_folder
from monai_dbt.io.discovery import files_under
from monai_dbt.io.exchange import archive, bcs_dbt, cbis_ddsm
from monai_dbt.io.folders.updating import DatasetUpdate
from monai_dbt.io.folders.validation import check_images

Normals = int | Literal["all"] | None

_COLLECTIONS = {"bcs-dbt": "breast_cancer_screening_dbt", "cbis-ddsm": "cbis_ddsm"}


@dataclass(frozen=True, eq=False)
class DownloadPlan:
    """What ``download_dataset`` will fetch.

    ``series`` has a row for each series, with its ``case`` and its size in ``megabytes``. ``volumes`` counts the cases,
    of which ``with_lesions`` are known to have one. ``unlisted`` are the cases that the archive does not hold.
    ``terms`` gives the licence and what to cite. ``make_dataset`` imports the series from the folder they are put in.
    """

    series: pd.DataFrame
    with_lesions: int
    unlisted: list[str]
    make_dataset: Callable[[Path, list[str]], tuple[Dataset, dict[str, str]]]

    @property
    def volumes(self) -> int:
        """The number of cases."""
        return self.series["case"].nunique()

    @property
    def gigabytes(self) -> float:
        """The size of all the files, in units of 10**9 bytes."""
        return float(self.series["megabytes"].sum()) / 1000

    @property
    def terms(self) -> str:
        """The licence, and the address of the collection, which says how to cite it."""
        licences, dois = (self.series[column].unique() for column in ("licence", "doi"))
        pages = " and ".join(f"https://doi.org/{doi}" for doi in dois)
        return f"{', '.join(licences)}. Credit the collection's authors as {pages} asks."


@dataclass(frozen=True, eq=False)
class Download:
    """The dataset, and a message for each case that is missing from it or unusable."""

    dataset: Dataset
    problems: list[str]


def plan_download(
    collection: str,
    tables: PathLike,
    normals: Normals = None,
    seed: int = 0,
    lesions: Literal["all", "masses"] = "all",
    actionable: Literal["unlabelled", "normal"] = "unlabelled",
) -> DownloadPlan:
    """Choose what to fetch of a public collection. No connection is opened. This needs the ``download`` extra.

    Args:
        collection: ``bcs-dbt`` or ``cbis-ddsm``.
        tables: the folder with the collection's CSV tables, from its page at The Cancer Imaging Archive.
        normals: how many normal volumes of BCS-DBT to add to those with a lesion; by default as many as those.
            ``all`` takes every listed volume. A larger number keeps the choice of a smaller one.
        seed: another seed chooses other normal volumes.
        lesions: as in ``import_bcs_dbt``.
        actionable: as in ``import_bcs_dbt``.

    Examples:
        >>> plan = plan_download("bcs-dbt", "tables", normals=400)  # doctest: +SKIP
        >>> download_dataset(plan, "bcs").problems  # doctest: +SKIP
    """
    if collection not in _COLLECTIONS:
        raise unknown_name("collection", collection, _COLLECTIONS)
    if normals not in (None, "all") and not (isinstance(normals, int) and normals >= 0):
        raise InputError(f"normals must be a whole number from 0, or 'all', not {normals!r}.")
    if not (tables := Path(tables)).is_dir():
        raise InputError(f"{tables} is not a folder. Put the collection's CSV tables in one, and name that.")
    if collection == "bcs-dbt":
        given = bcs_dbt.find_tables(tables, list(files_under(tables)))
        wanted = _choose(bcs_dbt.read_listing(**given), normals, seed)

        def make(images: Path, cases: list[str]) -> tuple[Dataset, dict[str, str]]:
            found = bcs_dbt.import_bcs_dbt(images, **given, lesions=lesions, actionable=actionable)
            return found.dataset, found.failed

    else:
        if normals not in (None, 0, "all"):
            raise InputError("CBIS-DDSM has no normal mammograms.")
        masses = cbis_ddsm.read_masses(tables)
        wanted = masses[["case", *cbis_ddsm.SERIES]].melt("case", value_name="series").assign(has_lesion=True)

        def make(images: Path, cases: list[str]) -> tuple[Dataset, dict[str, str]]:
            arrived = masses[masses["case"].isin(cases)]
            return cbis_ddsm.import_masses(arrived, lambda uid: archive.fetched_files(images, uid))

    index = archive.read_index(_COLLECTIONS[collection])
    unlisted = wanted.loc[~wanted["series"].isin(index.index), "case"].unique().tolist()
    wanted = wanted[~wanted["case"].isin(unlisted)].drop_duplicates("series").sort_values("case", kind="stable")
    if wanted.empty:
        raise InputError(f"The tables in {tables} choose no volume that the archive holds of {collection}.")
    series = wanted.set_index("series")[["case"]].join(index)
    return DownloadPlan(series, wanted.loc[wanted["has_lesion"], "case"].nunique(), unlisted, make)


def download_dataset(plan: DownloadPlan, out: PathLike, endpoint: str = archive.AWS) -> Download:
    """Fetch a plan's files into ``out/images``, verify each, and write and check the dataset's tables.

    A case that fails is named and the rest goes on. A second call fetches only what is missing, and keeps edits to the
    tables. The disk's free space is checked first.

    Args:
        plan: from ``plan_download``, whose example shows both.
        out: the dataset's folder.
        endpoint: the S3 server, if you have a mirror of the archive's buckets.
    """
    out = Path(out).absolute()
    with lock_folder(out):
        DatasetUpdate(out)  # Tables that cannot be read stop it now, and not after hours.
        faults = archive.fetch_series(plan.series, out / "images", endpoint)
        failed = {str(plan.series.loc[uid, "case"]): f"not downloaded: {fault}." for uid, fault in faults.items()}
        arrived = [case for case in plan.series["case"].unique() if case not in failed]
        if not arrived:
            raise InputError(f"Nothing could be fetched from {endpoint}: {next(iter(faults.values()))}.")
        imported, unusable = plan.make_dataset(out / "images", arrived)
        update = DatasetUpdate(out)
        update.set_dataset(imported)
        dataset = update.write()
    failed |= unusable | dict.fromkeys(plan.unlisted, "the archive's index does not have it.")
    problems = [f"Case {case!r}: {fault}" for case, fault in failed.items()]
    return Download(dataset, problems + check_images(dataset).problems)


def _choose(listed: pd.DataFrame, normals: Normals, seed: int) -> pd.DataFrame:
    """The volumes with a lesion and some normal ones, exam by exam. A split without labels or boxes is whole."""
    if normals == "all":
        return listed
    by_table = listed.groupby("table")
    labelled, has_lesions = by_table["label"].transform("count") > 0, by_table["has_lesion"].transform("any")
    unknown = ~labelled & ~has_lesions & (normals is None)
    pool = listed[(listed["label"] == "normal") | (~labelled & ~listed["has_lesion"] & ~unknown)]
    if normals is None:
        pool, normals = pool[pool["label"] == "normal"], int(listed["has_lesion"].sum())
    ranked = pool.assign(rank=[fingerprint([seed, study]) for study in pool["study"]]).sort_values(["rank", "case"])
    return listed[listed["has_lesion"] | unknown | listed.index.isin(ranked.index[:normals])]
