"""Files as people save them."""

import gzip
import subprocess
import sys
from datetime import UTC, date, datetime
from types import SimpleNamespace

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from gbmtune import read_table
from gbmtune.data import limits
from gbmtune.data.io.formats import base, delimited
from gbmtune.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::gbmtune.data.read_options.DataWarning")

CLEAN = """zip,town,size,price,sold,day
00501,São Paulo,1.5,1200,true,2024-01-31
10001,"Köln, Süd",,950,false,2024-02-03
02134,None,22.25,1250000,true,2024-03-04
94105,Málaga,-3,7,false,2023-12-25
"""
TABLE = pl.DataFrame(
    {
        "zip": ["00501", "10001", "02134", "94105"],
        "town": ["São Paulo", "Köln, Süd", "None", "Málaga"],
        "size": [1.5, None, 22.25, -3.0],
        "price": [1200, 950, 1250000, 7],
        "sold": [True, False, True, False],
        "day": [date(2024, 1, 31), date(2024, 2, 3), date(2024, 3, 4), date(2023, 12, 25)],
    }
)
GERMAN = """zip;town;size;price;sold;day
00501;São Paulo;1,5;1.200 €;TRUE;31.01.2024
10001;Köln, Süd;#N/A;950 €;FALSE;03.02.2024
02134;None;22,25;1.250.000 €;TRUE;04.03.2024
94105;Málaga;−3;7 €;FALSE;25.12.2023
"""
TYPED_BY_HAND = """zip , town, size, price, sold, day
00501, São Paulo , 1.5, "$1,200", True, 1/31/24
10001, "Köln, Süd", n/a, $950, false, 2/3/24

02134, None, 22.25, "$1,250,000", TRUE, 3/4/24
94105, Málaga, (3), $7, False, 12/25/23"""
FORMS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": GERMAN.replace(";", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "german": GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "typed by hand": TYPED_BY_HAND,
    "title": "Sales,,,,,\n,,,,,\n" + CLEAN + ",,,,,\n,,,,,\n",
    "export details": "# Exported today\nYear,2024\n\n" + CLEAN + "\nSource: the sales office\n",
    "units": CLEAN.replace("day\n", "day\n,,m²,EUR,,\n"),
    "totals": CLEAN + "Total,,20.75,1252157,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "separator after data only": CLEAN.replace("\n", ",\n").replace("day,", "day"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(save, form):
    assert_frame_equal(read_table(save(FORMS[form])), TABLE)


@pytest.mark.parametrize("writer", ["parquet", "ipc", "ipc_stream", "ndjson", "json", "excel"])
def test_other_formats(tmp_path, writer):
    path = tmp_path / {"ndjson": "t[1].jsonl", "json": "t[1].json"}.get(writer, "t[1].data")
    getattr(TABLE, f"write_{writer}")(path)
    assert_frame_equal(read_table(path), TABLE)


def test_a_workbook_with_a_cover_a_title_and_exact_numbers(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Cover").write("A1", "Report")
        sheet = book.add_worksheet("Rows")
        sheet.write("B2", "Measurements")
        for row, cells in enumerate([["x", "code"], [1e-12, "007"], [1 / 3, "012"], ["n/a", "100"]]):
            sheet.write_row(3 + row, 1, cells)
    expected = {"x": [1e-12, 1 / 3, None], "code": ["007", "012", "100"]}
    assert read_table(tmp_path / "book.xlsx").to_dict(as_series=False) == expected
    assert read_table(tmp_path / "book.xlsx", header_row=4).to_dict(as_series=False) == expected
    with pytest.raises(InputError, match="'Cover', 'Rows'"):
        read_table(tmp_path / "book.xlsx", sheet="Other")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Málaga", "cp1252"), ("Москва река", "cp1251"), ("東京都と大阪", "cp932"), ("é", "utf-8"), ("👩 ✅", "utf-8")],
)
def test_encodings_show_late_in_a_file(save, word, encoding):
    text = "n,word\n" + "1,plain\n" * 40_000 + f"2,{word}\n" * 5
    assert read_table(save(text.encode(encoding)))["word"][-1] == word


@pytest.mark.parametrize("size", [7, 64, 1000])
def test_blocks_may_end_anywhere(save, monkeypatch, size):
    monkeypatch.setattr(base, "BLOCK_BYTES", size)
    monkeypatch.setattr(delimited, "HEAD_ROWS", 6)
    text = "n,note\r\n" + '1,"two\r\nlines"\r\n2,5" pipe\r\n3,\r\n' * 30
    assert read_table(save(text)).rows() == [(1, "two lines"), (2, '5" pipe'), (3, None)] * 30


def test_a_float_and_a_gap_that_come_late(save):
    table = read_table(save("a,b\n" + "1,2\n" * 30_000 + "1.5,NA\n"))
    assert table.row(-1) == (1.5, None)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12,34,567", "15%"], [1234.5, 1234567, 0.15]),
        (["1 234,5", "7,925", "0,1"], [1234.5, 7.925, 0.1]),
        (["1'234.5", "２２．５", "5-"], [1234.5, 22.5, -5]),
        (["1e-320", "1.7e308", "-inf"], [1e-320, 1.7e308, float("-inf")]),
        ([" 9007199254740993", "18446744073709551615", "-"], [2**53 + 1, 2**64 - 1, None]),
        (["7 Jan 2011", "January 8th, 2011", "Sun, 9-Jan-11"], [date(2011, 1, day) for day in (7, 8, 9)]),
        (
            ["2011/1/7 1:30 PM", "2011-01-07T19:00:00+05:30", "2011-01-07 13:30 UTC"],
            [datetime(2011, 1, 7, 13, 30, tzinfo=UTC)] * 3,
        ),
        (["US", "NA", "DE"], ["US", "NA", "DE"]),
        (["male", "NA", "None"], ["male", None, "None"]),
        (["1.2.10", "1.3.11", "2.1.12"], ["1.2.10", "1.3.11", "2.1.12"]),
        (["yes", "no", "?"], ["yes", "no", None]),
    ],
)
def test_spellings(save, cells, values):
    assert read_table(save("n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)))["x"].to_list() == values


@pytest.mark.parametrize(
    ("text", "message", "option", "first_row"),
    [
        ("a,d\n1,03/04/2024\n", "03/04/2024.*--date-order", {"date_order": "mdy"}, (1, date(2024, 3, 4))),
        ("a;b\n1;1.234\n2;710\n", "1.234.*--decimal", {"decimal": ","}, (1, 1234)),
        ("a;b\n1;1,234\n2;710\n", "1,234.*--decimal", {"decimal": ","}, (1, 1.234)),
        ("a,a\n1,2\n", "both named 'a'.*--duplicate-names", {"duplicate_names": "rename"}, (1, 2)),
        ("a,b,c\n1,2\n4,5,6\n7,8,9\n", "Line 2 has 2 fields.*--ragged", {"ragged": "pad"}, (1, 2, None)),
        ('a,b,c\n1,"2,5",3\n4,5\n7,8,9\n', "Line 3 has 2 fields", {"ragged": "skip"}, (1, 2.5, 3)),
        ("a,b\n1,2,3\n4,5\n6,7\n", "Line 2 has 3 fields.*--ragged skip", {"ragged": "skip"}, (4, 5)),
        ("1.5,2\n3,4\n", "--header-row", {"header_row": 0}, (1.5, 2)),
    ],
)
def test_doubt_is_refused_with_the_option_that_settles_it(save, text, message, option, first_row):
    with pytest.raises(InputError, match=message):
        read_table(save(text))
    assert read_table(save(text), **option).row(0) == first_row


def test_one_column_settles_the_date_order_of_another(save):
    assert read_table(save("a,b\n03/04/2024,25/04/2024\n"))["a"][0] == date(2024, 4, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ('a,b\n1,2\n3,"open\n5,6\n', "Line 3 opens a quote"),
        (gzip.compress(CLEAN.encode())[:-20], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "workbook"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "text"),
    ],
)
def test_damaged_files(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content))


def test_limits(save, monkeypatch):
    with pytest.raises(InputError, match="50,001 columns"):
        read_table(save(",".join(f"c{n}" for n in range(50_001)) + "\n"), separator=",")
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(available=1e6))
    with pytest.raises(InputError, match="GB of memory"):
        read_table(save("a,b\n" + "1,2\n" * 1_000_000))


def test_reading_loads_no_heavy_library(save):
    code = "import sys, gbmtune.data.study_table; gbmtune.read_table(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, save(CLEAN)], text=True).split()
    assert not {"pandas", "numba", "mlflow", "sklearn"}.intersection(loaded)


@pytest.mark.parametrize(
    ("text", "names", "height"),
    [
        ("Made by,Bob\n\na,b\n1,2\n3,4\n5,6\n", ["a", "b"], 3),
        (",a\n0,1\n1,3\n", ["Unnamed: 0", "a"], 2),
        ("a,,c,d\nx,y,z,w\nq,r,s,t\n", ["a", "Unnamed: 1", "c", "d"], 2),
        ("name,2019,2020\nx,1,2\n", ["name", "2019", "2020"], 1),
        ("n,a,b\nbob,-,-\nx,1,2\ny,3,4\nz,5,6\n", ["n", "a", "b"], 4),
    ],
)
def test_where_the_table_starts(save, text, names, height):
    table = read_table(save(text))
    assert (table.columns, table.height) == (names, height)
