"""Finds series in the index of the Imaging Data Commons, and fetches them from its public S3 buckets.

The index comes with the ``idc-index-data`` package, so planning needs no connection. The transfer is unsigned HTTP:
unlike that of ``idc-index``, it resumes within a file and compares each file with the server's checksum.
"""

import hashlib
import http.client
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen
from xml.etree import ElementTree

import pandas as pd
from tqdm import tqdm

from monai_dbt.core.errors import InputError, reading
from monai_dbt.core.files import file_name
from monai_dbt.io.dicom.header import read_header
from monai_dbt.io.dicom.pixels import require_whole

AWS = "https://s3.amazonaws.com"

_COLUMNS = {
    "SeriesInstanceUID": "series",
    "series_aws_url": "url",
    "series_size_MB": "megabytes",
    "instanceCount": "files",
    "license_short_name": "licence",
    "source_DOI": "doi",
}
_CONNECTIONS, _CHUNK_BYTES, _TIMEOUT_S = 4, 2**20, 60
_PAUSES_S = (0.0, 2.0, 10.0)  # before each attempt
_GIVE_UP_AFTER = 8  # series that fail one after another
_SPARE_BYTES = 200e6


class _TransferError(Exception):
    """A fault of the connection or the server, which another attempt may not have."""


@dataclass(frozen=True)
class _Object:
    url: str
    size: int
    etag: str


def read_index(collection: str) -> pd.DataFrame:
    """A collection's series, indexed by UID, with ``url, megabytes, files, licence, doi``."""
    try:
        import idc_index_data

        index = pd.read_parquet(
            idc_index_data.IDC_INDEX_PARQUET_FILEPATH,
            columns=[*_COLUMNS],
            filters=[("collection_id", "==", collection)],
        )
    except ImportError:
        raise InputError(
            "Downloading needs the archive's index. Install it: pip install 'monai_dbt[download]'"
        ) from None
    return index.rename(columns=_COLUMNS).set_index("series")


def fetched_files(folder: Path, series: str) -> list[Path]:
    """The files of a series that have arrived whole. One that is still on its way is hidden."""
    return sorted((folder / file_name(series)).glob("[!.]*"))


def missing_bytes(series: pd.DataFrame, folder: Path) -> float:
    """How much of these rows of the index has yet to be fetched into a folder."""
    held = [sum(file.stat().st_size for file in (folder / file_name(uid)).glob("*")) for uid in series.index]
    return float((series["megabytes"] * 1e6 - held).clip(lower=0).sum())


def fetch_series(series: pd.DataFrame, folder: Path, endpoint: str = AWS) -> dict[str, str]:
    """Fetch what a folder lacks of these rows of the index, and return why each series that failed did so."""
    if urlsplit(endpoint).scheme not in ("http", "https"):
        raise InputError(f"The endpoint {endpoint!r} is not an http or https address.")
    folder.mkdir(parents=True, exist_ok=True)
    wanted = series[[len(fetched_files(folder, uid)) < count for uid, count in series["files"].items()]]
    needed, free = missing_bytes(wanted, folder), shutil.disk_usage(folder).free
    if len(wanted) and needed + _SPARE_BYTES > free:
        raise InputError(
            f"{needed / 1e9:,.1f} GB are still to be fetched, but the disk of {folder} has {free / 1e9:,.1f} GB free. "
            "Make room, or choose another folder or fewer volumes."
        )
    failed: dict[str, str] = {}
    stop, in_a_row = threading.Event(), 0

    def fetch(uid: str) -> str | None:
        fault = "not tried, as the series before it all failed"
        for pause in _PAUSES_S:
            if stop.wait(pause):
                break
            try:
                _fetch_one(uid, wanted.loc[uid], folder / file_name(uid), endpoint, advance)
                return None
            except _TransferError as error:
                fault = str(error)
        return fault

    def advance(count: int) -> None:
        progress.update(count)
        if stop.is_set():
            raise _TransferError("stopped")

    progress = tqdm(desc="Downloading", total=needed, unit="B", unit_scale=True, delay=1)
    with progress, ThreadPoolExecutor(_CONNECTIONS) as pool:
        try:
            for uid, fault in zip(wanted.index, pool.map(fetch, wanted.index), strict=True):
                failed |= {uid: fault} if fault else {}
                if (in_a_row := in_a_row + 1 if fault else 0) >= _GIVE_UP_AFTER:
                    stop.set()
        finally:
            stop.set()
    return failed


def _fetch_one(uid: str, row: Any, folder: Path, endpoint: str, advance: Callable[[int], None]) -> None:
    listed = _list(row["url"], endpoint)
    if len(listed) != row["files"]:
        raise _TransferError(f"the server has {len(listed)} files for it, but the index says {row['files']}")
    folder.mkdir(exist_ok=True)
    for remote in listed:
        file = folder / file_name(remote.url.rpartition("/")[2])
        if not file.exists():
            partial = file.with_name(f".{file.name}.partial")
            _append_rest(remote, partial, advance)
            if fault := _fault(partial, remote, uid):
                partial.unlink()
                raise _TransferError(fault)
            partial.replace(file)


def _remote(action: Callable[[], Any]) -> Any:
    """Tell the network's errors from those of the disk, which are ``OSError`` too."""
    try:
        return action()
    except (OSError, http.client.HTTPException, ElementTree.ParseError) as error:
        raise _TransferError(f"the transfer failed: {getattr(error, 'reason', None) or error}") from error


def _open(url: str, method: str = "GET", **headers: str) -> Any:
    return _remote(lambda: urlopen(Request(url, headers=headers, method=method), timeout=_TIMEOUT_S))


def _list(address: str, endpoint: str) -> list[_Object]:
    """The files under an address such as ``s3://bucket/series/*``. One page of a listing holds 1,000."""
    parts = urlsplit(address)
    bucket = f"{endpoint.rstrip('/')}/{parts.netloc}"
    with _open(f"{bucket}?{urlencode({'list-type': 2, 'prefix': parts.path.strip('/*') + '/'})}") as response:
        listing = _remote(lambda: ElementTree.parse(response))
    entries = [
        {tag: each.findtext(f"{{*}}{tag}", "") for tag in ("Key", "Size", "ETag")}
        for each in listing.findall("{*}Contents")
    ]
    return [
        _Object(f"{bucket}/{quote(entry['Key'])}", int(entry["Size"]), entry["ETag"].strip('"'))
        for entry in entries
        if not entry["Key"].endswith("/")
    ]


def _append_rest(remote: _Object, partial: Path, advance: Callable[[int], None]) -> None:
    with partial.open("ab") as file:
        if file.tell() >= remote.size:
            return
        with _open(remote.url, Range=f"bytes={file.tell()}-") as response:
            if response.status != http.HTTPStatus.PARTIAL_CONTENT:  # the server sends all of it
                file.seek(file.truncate(0))
            while file.tell() <= remote.size and (chunk := _remote(lambda: response.read1(_CHUNK_BYTES))):
                advance(file.write(chunk))
        if file.tell() < remote.size:
            raise _TransferError(f"the transfer broke off after {file.tell():,} of {remote.size:,} bytes")


def _fault(file: Path, remote: _Object, series: str) -> str | None:
    """Why a file is not the one that the server and the index describe."""
    if file.stat().st_size != remote.size or _etag(file, remote) not in (remote.etag, None):
        return "a file arrived damaged: its size or checksum is not the server's"
    try:
        with reading(file):
            header = read_header(file)
            require_whole(header)
    except InputError:
        return "a file on the server is not a whole DICOM image"
    return None if header.text("SeriesInstanceUID") == series else "a file on the server belongs to another series"


def _etag(file: Path, remote: _Object) -> str | None:
    """S3's checksum: the MD5 of a file, or that of its parts' MD5s. None if the server does not tell their sizes."""
    _, in_parts, count = remote.etag.partition("-")
    sizes = [] if in_parts else [remote.size]
    for number in range(1, int(count or 0) + 1):
        with _open(f"{remote.url}?partNumber={number}", "HEAD") as response:
            sizes.append(int(response.headers.get("Content-Length", 0)))
    if not remote.etag or sum(sizes) != remote.size:
        return None
    with file.open("rb") as stream:
        digests = [hashlib.md5(stream.read(size), usedforsecurity=False).digest() for size in sizes]
    return (
        f"{hashlib.md5(b''.join(digests), usedforsecurity=False).hexdigest()}-{count}" if in_parts else digests[0].hex()
    )
