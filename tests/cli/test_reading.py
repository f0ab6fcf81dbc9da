"""A table gives the same examples however it was saved, or a message that names the cause."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook, load_workbook

from gpu_mlp.cli.arguments import parser
from gpu_mlp.cli.examples import choose_examples
from gpu_mlp.cli.numerals import Notation
from gpu_mlp.cli.table import read_table

CLEAN = "flow,fluid,head\n1.5,öl,1200.25\n,water,-3\n0.25,,4e-3\n"
ROWS = [["flow", "fluid", "head"], [1.5, "öl", 1200.25], [None, "water", -3], [0.25, None, 4e-3]]


def read(path, *flags):
    options = parser().parse_args(["fit", str(path), *flags])
    examples = choose_examples(read_table(options), options)
    whole = examples.inputs.join(examples.targets).astype(object)
    return [whole.columns.tolist(), *whole.where(whole.notna(), None).to_numpy().tolist()]


@pytest.fixture
def text(tmp_path):
    def write(content, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(content.encode(encoding))
        return tmp_path / "table.csv"

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = Workbook()  # Its first sheet stays empty.
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "table.xlsx")
        return tmp_path / "table.xlsx"

    return write


SPELLINGS = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted commas": CLEAN.replace("1.5", '"1,5"').replace("0.25,", '"0,25",'),
    "thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "german": "sep=;\nflow;fluid;head\n1,5;öl;1.200,25\n;water;\u22123\n,25;;4,0E-3\n",
    "decomposed": CLEAN.replace("ö", "o\u0308"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("\n", ",\n").replace("head,", "head"),
    "title": "Pump test, May\nBench 2\n\n" + CLEAN,
    "padded title": "Pump test,,\nDate,2024,\n,,\n" + CLEAN,
    "footer": CLEAN + "Measured by A.,,\n",
    "row labels": "".join(f"{k or ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
    "words for gaps": CLEAN.replace("\n,", "\nn/a,").replace(",,", ",NA,"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_same_examples(spelling, text):
    assert read(text(SPELLINGS[spelling])) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n" + "1,2\n" * 5 + "\n#DIV/0!,4\n", "'x' .* row 8 has '#DIV/0!'"),
        ("x;y\n" + "1,5;2\n" * 5 + "1,o;4\n", "row 7 has '1,o'"),
        ("x,y\na,2\n#REF!,4\n", "the error #REF! in row 3"),
        ("x,y\n1,2\n3,inf\n", "'y' has infinity in row 3"),
        ("x,y\nm,s\n" + "1,2\n" * 5, "row 2 has 's'"),
        ("x,y\n5%,1\n6%,2\n", "row 2 has '5%'"),
        ("day,y\n2024-01-02,1\n2024-01-03,2\n", "dates.*--ignore"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "Row 3 .* has 3 cells, under 2 names"),
        ("x,y,\n1,2,\n3,4,5,\n6,7,\n", "Row 3 .* has 4 cells"),
        ("x,y,z\n1,2,3\n4,5,6\n7,8", "Row 4 .* has 2 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "--separator"),
        ('x,y\n1,2\n"3,4\n5,6\n', "quotation mark in row 3"),
        ("1,2\n3,4\n", "has the number 1"),
        ("x,,y\n1,2,3\n4,5,6\n", "a name for every column"),
        ("x,x,y\n1,2,3\n", "several columns named 'x'"),
        ("x,y\na,1\nb,2\nTotal,3\n", "Row 4 .* says 'Total'"),
        ("x,y\n" + "1,2\n" * 9 + ",18\n", "Row 11 .* the sum of 'y'"),
        ("x,y\n1,\n2,\n", "'y' is empty"),
        ("x,y,remark\n1,2,leak\n3,4,\n5,6,\n", "'remark'.*--target"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_refusal_names_the_cause(content, message, text):
    with pytest.raises(ValueError, match=message):
        read(text(content))


@pytest.mark.parametrize(
    ("content", "encoding", "flags", "rows"),
    [
        ("x;y\n1,234;2\n", "utf-8", "--decimal comma", [["x", "y"], [1.234, 2]]),
        ("x;y\n1.234;2\n", "utf-8", "--decimal point", [["x", "y"], [1.234, 2]]),
        ("x;y\n1.234;2,5\n", "utf-8", "--decimal comma", [["x", "y"], [1234, 2.5]]),
        ('x,y\n"1,234",2.5\n', "utf-8", "--decimal point", [["x", "y"], [1234, 2.5]]),
        ("400,500\n1,2\n", "utf-8", "--header-row 1", [["400", "500"], [1, 2]]),
        ("x  y\n 1  2\n", "utf-8", "--separator space", [["x", "y"], [1, 2]]),
        (CLEAN, "cp1252", "--encoding cp1252", ROWS),
        (CLEAN, "utf-16", "--encoding utf-16", ROWS),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(content, encoding, flags, rows, text):
    with pytest.raises(ValueError, match=flags.split()[0]):
        read(text(content, encoding))
    assert read(text(content, encoding), *flags.split()) == rows


def test_other_cells_settle_the_decimal_mark(text):
    assert read(text("x;y\n1,234;2,5\n"))[1] == [1.234, 2.5]


def test_categories_that_look_alike_are_pointed_out(text, capsys):
    read(text("grade,y\nSteel,1\nsteel.,2\nA+,3\nA-,4\n"))
    assert "has 'Steel', 'steel.', which count as different" in capsys.readouterr().err


def test_columns_take_the_roles_that_are_asked_for(text):
    path = text("id,a,b,c\n007,1,2,3\n")
    assert read(path, "--target", "a", "--ignore", "id") == [["b", "c", "a"], [2, 3, 1]]
    assert read(path, "--inputs", "c", "id", "--categorical", "id")[1] == [3, "007", 2]
    with pytest.raises(ValueError, match="no column 'ID'. Is 'id' meant"):
        read(path, "--target", "ID")


def test_a_workbook(workbook):
    assert read(workbook(data=[["Pump test"], [], *([None, *row] for row in ROWS)])) == ROWS
    path = workbook(notes=[["see data"]], data=ROWS)
    assert read(path, "--sheet", "data") == ROWS
    with pytest.raises(ValueError, match="'notes', 'data'. Pass one as --sheet"):
        read(path)
    odd = {"#REF!": "row 7 has '#REF!'", datetime(2024, 1, 2): "dates", "=1+1": "A7 .* no value"}
    for cell, message in odd.items():
        with pytest.raises(ValueError, match=message):
            read(workbook(data=[["x", "y"], *[[1, 2]] * 5, [cell, 3]]))


def test_merged_cells_all_have_the_value_that_they_show(workbook):
    path = workbook(data=[["Pump test"], ["fluid", "y"], ["oil", 1], [None, 2], [None, 3]])
    book = load_workbook(path)
    for cells in ("A1:B1", "A3:A4"):
        book["data"].merge_cells(cells)
    book.save(path)
    assert read(path) == [["fluid", "y"], ["oil", 1], ["oil", 2], [None, 3]]


def test_a_parquet_file(tmp_path):
    pd.DataFrame(ROWS[1:], [7, 3, 5], ROWS[0]).to_parquet(tmp_path / "table.parquet")
    assert read(tmp_path / "table.parquet") == ROWS


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "xls"])
def test_a_file_of_another_kind_is_named(suffix, tmp_path):
    (path := tmp_path / f"table.{suffix}").write_text(CLEAN, "utf-8")
    with pytest.raises(ValueError, match=f"table.{suffix} is"):
        read(path)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1e7, 1e7), min_size=1, max_size=4),
    st.integers(0, 4),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f"), (".", "'")]),
)
def test_numerals_are_read_rightly_or_refused(values, digits, marks):
    local = str.maketrans({".": marks[0], ",": marks[1]})
    cells = pd.DataFrame({"x": [f"{each:,.{digits}f}".translate(local) for each in values]})
    expected = [float(f"{each:.{digits}f}") for each in values]
    flag = "point" if marks[0] == "." else "comma"
    assert Notation.of(cells, flag, ";").read(cells["x"]).tolist() == expected
    try:
        unaided = Notation.of(cells, None, ";").read(cells["x"]).tolist()
    except ValueError:
        return
    assert np.array_equal(unaided, expected)
