import csv

import numpy as np
import pandas as pd
import pytest

from monai_dbt import InputError, io
from monai_dbt.core.files import file_name

COLUMNS = {"case": "text", "x": "number", "slice": "integer"}
CLEAN = {"case": ["007", "NA"], "x": [1116.5, 3.0], "slice": [4, 0]}
HOSTILE_NAMES = [
    "=1+1",
    "@SUM(A1)",
    "-2",
    "'=x",
    "<script>alert(1)</script>",
    "../../up",
    "/etc/x",
    "C:\\a",
    'a,"b"',
    "nul",
    "..",
    "é" * 300,
    "{x}",
]


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return io.read_table(tmp_path / "t.csv", COLUMNS, **options)


@pytest.mark.parametrize(
    "text",
    [
        "case,x,slice\n007,1116.5,4\nNA,3,0\n",
        "\ufeffcase,x,slice\r\n007,1116.5,4\r\nNA,3,0",
        "case,x,slice\r007,1116.5,4\rNA,3,0\r",
        "case;x;slice\n007;1116,5;4\nNA;3;0\n",
        "sep=;\ncase;x;slice\n007;1.116,5;4\nNA;3,0;0\n",
        "case\tx\tslice\n007\t1\u00a0116,5\t4\nNA\t3\t0\n",
        'case,x,slice\n007,"1,116.5",4.0\n"NA","3e0","0"\n',
        "Lesions, 2024,,\n,,\n Case , X ,Slice,,\n\n007 , 1116.5, 4,,\n,,\nNA,3,0\n,,\n",
        "case,x,slice\n007,\uff11116\uff0e5,\uff14\nNA,3,0\n",
        ",slice,case,x\n0,4,007,1116.5\n1,0,NA,3\n",
        "case,x,slice\n007,1116.5,4\ncase,x,slice\nNA,3,0\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("case,left,slice\n", "lacks the column x. Its header, row 1, has: 'case, left, slice'"),
        ("case,x,X,slice\n", "two columns named 'x'"),
        ("Title\n\ncase,x,slice\na,12 px,1\n", "row 4: 'x' is '12 px', not a number"),
        ("case,x,slice\na,inf,1\n", "row 2: 'x' is 'inf'"),
        ("case,x,slice\na,1_0,1\n", "row 2: 'x' is '1_0'"),
        ("case,x,slice\na,1,1.5\n", "row 2: 'slice' is '1.5', not a whole number"),
        ("case,x,slice\na,1\n", "row 2: 'slice' is empty"),
        ("case,x,slice\na,1,5,1\n", "row 2: 4 cells under 3 columns"),
        ("case;x;slice\na;1.116;1\n", "row 2: 'x' is '1.116', where the mark could be"),
        ('case,x,slice\na,"1,116",1\n', "row 2: 'x' is '1,116', where the mark could be"),
        ('case,x,slice\n"a,1,1\nb,2,2\n', "row 2: .*quote that is not closed"),
        ("case,x,slice\nMüller,1,1\n".encode("cp1252"), "line 2: this is not UTF-8 text"),
        ("case,x,slice\n".encode("utf-16"), "Save the table as 'CSV UTF-8'"),
    ],
)
def test_a_bad_table_names_the_row_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(tmp_path, text)


def test_problems_can_be_collected_while_the_sound_rows_are_kept(tmp_path):
    problems = []
    table = read(tmp_path, "case,x,slice\na,?,1\nb,2,2\n,3,3\n", problems=problems)
    assert (table.index.tolist(), len(problems)) == ([3], 2)


def test_other_columns_are_numbers_unless_they_look_like_identifiers(tmp_path):
    table = read(
        tmp_path,
        "case;x;slice;age;site;mm;ok\na;1;1;61;01;0,5;Yes\nb;1;1;47;12;;\nc;1;1;5;3;1;0E+00",
        optional={"ok": "flag"},
    )
    assert (table["age"].tolist(), table["site"].tolist()) == ([61, 47, 5], ["01", "12", "3"])
    np.testing.assert_array_equal(table[["mm", "ok"]], [[0.5, 1], [np.nan, np.nan], [1, 0]])


def test_numbers_and_hostile_names_survive_a_round_trip_and_no_cell_is_a_formula(tmp_path):
    table = pd.DataFrame(
        {"case": HOSTILE_NAMES, "x": np.random.default_rng(0).normal(size=len(HOSTILE_NAMES)), "slice": -1}
    )
    io.write_table(table, tmp_path / "t.csv")
    assert io.read_table(tmp_path / "t.csv", COLUMNS).to_dict("list") == table.to_dict("list")
    assert not [row for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) if row[0][0] in "=+-@"]


def test_file_names_are_distinct_and_stay_in_their_folder(tmp_path):
    names = [file_name(case) for case in [*HOSTILE_NAMES, "a/b", "a_b", "a b", "\U00020000" * 60]]
    for name in names:
        (tmp_path / name).mkdir()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)
    assert not any(name.startswith((".", "-")) or name == "nul" for name in names)
    assert file_name("DBT-P00013_rmlo1") == "DBT-P00013_rmlo1"
