"""CSV and Excel tables, as programs write them and as people save them from a spreadsheet."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from monai_dbt.core.errors import InputError, raise_problems, reading
from monai_dbt.core.files import PathLike, atomic_path

ColumnType = Literal["text", "number", "integer", "flag"]
MAX_TABLE_BYTES = 512 * 2**20
MAX_COLUMNS, MAX_CELLS = 1_000, 50_000_000
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_FORMULA = "'*[=+\\-@\t\r]"
_ESCAPED = re.compile(f"'{_FORMULA}")
_EXPECTED = {"number": "a number", "integer": "a whole number", "flag": "true or false"}
AMBIGUOUS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # as in 1,234: a decimal mark, or one between the thousands
_EMPTY = ("", "na", "n/a", "nan", "null", "none", "-")
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "verdadero"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "f", "falsch", "faux", "falso"), 0.0
)
_PLAIN_SIGNS = {0x2212: "-", **{code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}}  # minus; full-width forms
_GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"


class _Column(NamedTuple):
    """Row ``i`` holds ``distinct[codes[i]]``, so each distinct cell is parsed only once."""

    codes: np.ndarray
    distinct: pd.Series


def read_table(
    path: PathLike,
    required: Mapping[str, ColumnType] | None = None,
    optional: Mapping[str, ColumnType] | None = None,
    problems: list[str] | None = None,
) -> pd.DataFrame:
    """Read a UTF-8 text table or an ``.xlsx`` workbook. The index holds each row's number as a spreadsheet shows it.

    The separator is a comma, semicolon, tab or bar. Title rows, empty rows and empty columns are passed over. Column
    names match whatever their case and spacing. A column that is not named here is numbers if all its cells are.

    Args:
        path: the file.
        required: the type of each column that must be there and filled: ``text``, ``number``, ``integer`` or ``flag``.
        optional: the type of each column that may be absent or have empty cells.
        problems: a list that receives a message for each bad cell, whose row is then left out. Without it, one
            ``InputError`` lists them all.

    Examples:
        >>> from monai_dbt import io
        >>> io.read_table("cohort/cases.csv", {"case": "text"}).loc[2, "case"]
        'sim0-00000'
    """
    path, required = Path(path), required or {}
    types = {**(optional or {}), **required}
    found: list[str] = []
    with reading(path):
        columns, rows, separator = _read_cells(path, required, types, found)
    numeric = [column.distinct for name, column in columns.items() if types.get(name) in ("number", "integer")]
    decimal = decimal_mark(pd.concat(numeric), separator) if numeric else "."
    converted, sound = {}, np.ones(len(rows), bool)
    for name, (codes, text) in columns.items():
        if name not in types:
            converted[name] = _infer(text, decimal).array[codes]
            continue
        values, bad = _convert(text, types[name], decimal, name in required)
        converted[name], bad_rows = values.array[codes], np.flatnonzero(bad.to_numpy()[codes])
        complaints = {code: _complaint(name, cell, types[name]) for code, cell in text[bad].items()}
        found += [f"{path}, row {rows[index]}: {complaints[codes[index]]}" for index in bad_rows]
        sound[bad_rows] = False
    if problems is None:
        raise_problems(found)
    else:
        problems += found
    table = pd.DataFrame(converted, rows)[sound]
    exact = {"integer": np.int64, "flag": bool}
    complete = [name for name in table if types.get(name) in exact and table[name].notna().all()]
    return table.astype({name: exact[types[name]] for name in complete})


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write a CSV table atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Examples:
        >>> import pandas as pd
        >>> from monai_dbt import io
        >>> io.write_table(pd.DataFrame({"case": ["007", "=1+1"]}), "table.csv")
        >>> io.read_table("table.csv")["case"].tolist()
        ['007', '=1+1']
    """
    table = table.rename(columns=_escape)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].map(_escape)
    with atomic_path(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n", errors="backslashreplace")


def _escape(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else value


def _as_text(text: pd.Series) -> pd.Series:
    """Undo ``_escape``; an empty cell is missing."""
    return pd.Series([cell[1:] if _ESCAPED.match(cell) else cell or None for cell in text.tolist()], dtype=str)


def _read_cells(
    path: Path, required: Collection[str], known: Collection[str], problems: list[str]
) -> tuple[dict[str, _Column], np.ndarray, str]:
    """The columns of stripped cells under the header, the number of each row, and the separator."""
    text = _read_text(path, known)
    separator, header_row = _find_header(path, text, required, known)
    rows: list[tuple[str, ...]] = []  # Lists would keep the garbage collector busy for as long as the parsing takes.
    try:
        rows.extend(map(tuple, csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)))
    except csv.Error as error:
        raise InputError(f"{path}, row {len(rows) + 1}: {error}. Look for a quote that is not closed.") from error
    header, spelling = rows[header_row - 1], {_plain(name): name for name in known}
    names = [spelling.get(_plain(cell), cell.strip()) for cell in header]
    if len(names) > MAX_COLUMNS or len(names) * len(rows) > MAX_CELLS:
        raise InputError(f"{path} is past the limits for a table, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}, row {header_row}: there are two columns named {twice[0]!r}. Rename or remove one.")

    width, kept = max(index for index, name in enumerate(names) if name) + 1, []
    for number, row in enumerate(rows[header_row:], start=header_row + 1):
        if len(row) == width and row[0].strip() and row != header:
            kept.append(number)
        elif len(row) > len(names) and "".join(row[width:]).strip():
            problems.append(
                f"{path}, row {number}: {len(row)} cells under {width} columns. "
                f"Put quotes around a value that holds {separator!r}."
            )
        elif row != header and "".join(row[:width]).strip():
            rows[number - 1] = row[:width] + ("",) * (width - len(row))
            kept.append(number)
    body = np.array([rows[number - 1] for number in kept], object).reshape(-1, width)
    columns = {name: _column(body[:, index]) for index, name in enumerate(names) if name}
    return columns, np.array(kept, int), separator


def _column(raw: np.ndarray) -> _Column:
    codes, distinct = pd.factorize(raw)
    return _Column(codes, pd.Series(list(map(str.strip, distinct.tolist())), dtype=object))


def _read_text(path: Path, known: Collection[str]) -> str:
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit for a table, {MAX_TABLE_BYTES // 2**20} MiB.")
    if path.suffix.lower() == ".xlsx":
        return _sheet_as_text(path, known)
    if path.suffix.lower() in (".xls", ".ods"):
        raise InputError(f"{path} is in a format that cannot be read. Save the table as .xlsx or as 'CSV UTF-8'.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the table as 'CSV UTF-8'.") from error


def _sheet_as_text(path: Path, known: Collection[str]) -> str:
    """As CSV, the first visible sheet of a workbook that has the most known column names near its top."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise InputError(f"{path} unpacks to more than the limit for a table, {MAX_TABLE_BYTES // 2**20} MiB.")
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # it warns of each feature that it skips
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets, wanted = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"], set(map(_plain, known))
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state a wrong size
        tops = ([*sheet.iter_rows(max_row=_HEADER_WITHIN_ROWS, values_only=True)] for sheet in sheets)
        scores = [len(wanted & {_plain(str(cell)) for row in top for cell in row}) for top in tops]
        text = io.StringIO()
        for row in sheets[scores.index(max(scores))].iter_rows(values_only=True):
            cells = (str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else cell for cell in row)
            csv.writer(text, lineterminator="\n").writerow(cells)
            if text.tell() > MAX_TABLE_BYTES:
                raise InputError(f"{path} is larger than the limit for a table, {MAX_TABLE_BYTES // 2**20} MiB.")
    return text.getvalue()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _find_header(path: Path, text: str, required: Collection[str], known: Collection[str]) -> tuple[str, int]:
    """The separator and row that give the most known column names or, where none are known, the most names."""
    wanted = {_plain(name) for name in known}
    best: tuple[int, str, int, list[str]] = (0, ",", 0, [])
    for separator in _SEPARATORS:
        rows = csv.reader(io.StringIO(text[:100_000]), delimiter=separator, skipinitialspace=True)
        for number, row in zip(range(1, _HEADER_WITHIN_ROWS + 1), rows, strict=False):
            names = [cell.strip() for cell in row if cell.strip()]
            score = len(wanted & set(map(_plain, names))) if wanted else len(names)
            if score > best[0] or (names and not best[3]):
                best = (score, separator, number, names)
            if names and not wanted:
                break
    _, separator, number, names = best
    if not names:
        raise InputError(f"{path} is empty. It needs a header row{' with ' if required else ''}{', '.join(required)}.")
    if missing := [name for name in required if _plain(name) not in set(map(_plain, names))]:
        raise InputError(
            f"{path} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"Its header, row {number}, has: {', '.join(names)[:200]!r}."
        )
    return separator, number


def _convert(text: pd.Series, kind: ColumnType, decimal: str | None, required: bool) -> tuple[pd.Series, pd.Series]:
    """A column's values, and which cells are bad."""
    if kind == "text":
        return _as_text(text), (text == "") & required
    values = parse_flags(text) if kind == "flag" else parse_numbers(text, decimal)
    if kind == "integer":
        values = values.where((values % 1 == 0) & (values.abs() < 2**53))
    bad = values.isna()
    return values, bad if required or not bad.any() else bad & ~is_empty(text)


def _infer(text: pd.Series, decimal: str | None) -> pd.Series:
    """Numbers, unless a cell is not one or looks like an identifier (``007``, or more digits than a float keeps)."""
    numbers = parse_numbers(text, decimal)
    unread = text[numbers.isna()]
    if not is_empty(unread).all() or (len(unread) == len(text) and (unread != "").any()):
        return _as_text(text)
    lines = "\n" + "\n".join(text.tolist())
    if re.search("\n(0[0-9]|[0-9]{16})", lines):
        return _as_text(text)
    whole = unread.empty and not re.search("[^-0-9\n]", lines) and (numbers.abs() < 2**53).all()
    return numbers.astype(np.int64) if whole else numbers


def _complaint(name: str, cell: str, kind: ColumnType) -> str:
    if not cell:
        return f"{name!r} is empty."
    if kind != "flag" and re.fullmatch(AMBIGUOUS, cell):
        return (
            f"{name!r} is {cell!r}, where the mark could be a decimal one or one between thousands. Write it plainly."
        )
    return f"{name!r} is {cell[:40]!r}, not {_EXPECTED[kind]}."


def is_empty(cells: pd.Series) -> pd.Series:
    """Which cells of a column of numbers or flags hold no value."""
    return cells.str.lower().isin(_EMPTY)


def parse_flags(cells: pd.Series) -> pd.Series:
    """1 for true and 0 for false."""
    numbers = parse_numbers(cells, None)
    return cells.str.lower().map(_FLAGS).astype(float).fillna(numbers.where(numbers.isin([0, 1])))


def parse_numbers(cells: pd.Series, decimal: str | None) -> pd.Series:
    """Finite numbers, with a decimal point or comma and with or without marks between the thousands.

    ``1,234`` and ``1.234`` are read by the table's ``decimal`` mark, and not at all where that is unknown.
    """
    if decimal == "." and "_" not in "".join(cells.tolist()):  # the usual case; Python would read 1_0 as 10
        try:
            return _finite(cells.astype(float))
        except ValueError:
            pass
    cells = cells.str.translate(_PLAIN_SIGNS).str.replace(
        "(?<=[0-9])[ '\u2019\u00a0\u202f](?=[0-9]{3}(?![0-9]))", "", regex=True
    )
    if decimal is None:
        cells = cells.mask(cells.str.fullmatch(AMBIGUOUS), "")
    else:
        other = "," if decimal == "." else "."
        grouped = cells.str.fullmatch(_GROUPED.format(mark=f"[{other}]") + f"(?:[{decimal}][0-9]*)?")
        cells = cells.mask(grouped, cells.str.replace(other, ""))
    cells = cells.str.replace(",", ".")
    return _finite(cells.where(pd.to_numeric(cells, errors="coerce").notna(), "nan").astype(float))


def decimal_mark(cells: pd.Series, separator: str) -> str | None:
    """The decimal mark that the numbers of a table show; None if they show both, or neither where either is usual."""
    if separator == "," and "," not in "".join(cells.tolist()):
        return "."
    clear = cells[~cells.str.fullmatch(AMBIGUOUS)]
    shown = [mark for mark in ".," if clear.str.fullmatch(f"[^{mark}]*[0-9][{mark}][0-9]+(?:[eE][+-]?[0-9]+)?").any()]
    return shown[0] if len(shown) == 1 else None


def _finite(numbers: pd.Series) -> pd.Series:
    return numbers.where(np.isfinite(numbers))
