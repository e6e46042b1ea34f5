import os

import pytest

from monai_dbt.core import files


@pytest.mark.parametrize("remembered", [True, False])
def test_a_content_key_follows_the_bytes_and_not_the_name_or_time(tmp_path, monkeypatch, remembered):
    monkeypatch.setattr(files, "_WORTH_REMEMBERING", 0 if remembered else 100)
    first, copy = tmp_path / "a", tmp_path / "folder" / "b"
    copy.parent.mkdir()
    first.write_bytes(b"pixels"), copy.write_bytes(b"pixels")
    key, stat = files.content_key(first), first.stat()
    assert key == files.content_key(copy) == files.content_key(copy.parent)
    while first.stat().st_ctime_ns == stat.st_ctime_ns:
        first.write_bytes(b"pixelz")
    os.utime(first, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert files.content_key(first) != key


def test_a_large_file_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_WORTH_REMEMBERING", 0)
    (tmp_path / "a").write_bytes(b"pixels")
    key = files.content_key(tmp_path / "a")
    monkeypatch.setattr(files, "checksum", None)
    assert files.content_key(tmp_path / "a") == key
