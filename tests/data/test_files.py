"""Files as they are really kept: stacked headers, archives, folders, and small files that are costly to read."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile
from compression import zstd
from datetime import date, timedelta

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from gbmtune import read_table
from gbmtune.data import limits
from gbmtune.data.io.formats import base
from gbmtune.data.roles import Roles
from gbmtune.data.study_table import load_study_table
from gbmtune.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::gbmtune.data.read_options.DataWarning")

TEXT = "width,height,label\n1,2,yes\n3,5,no\n4,7,no\n"
ROWS = [(1, 2, "yes"), (3, 5, "no"), (4, 7, "no")]


@pytest.fixture
def workbook(tmp_path):
    def write(*sheets, merged=()):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            formats = {date: {"num_format": "yyyy-mm-dd"}, timedelta: {"num_format": "[h]:mm:ss"}}
            for rows in sheets:
                sheet = book.add_worksheet()
                for area in merged:
                    sheet.merge_range(area, None)
                for row, cells in enumerate(rows):
                    for column, cell in enumerate(cells):
                        sheet.write(row, column, cell, book.add_format(formats.get(type(cell), {})))
        return tmp_path / "book.xlsx"

    return write


def columns_for(path, target):
    data = load_study_table(path, Roles(target)).dataset
    assert data.schema.encode(path).shape == data.matrix.shape  # prediction finds the same header
    return [column.name for column in data.schema.columns], len(data)


def test_merged_cells_belong_to_all_that_they_cover(workbook):
    head = [["Boxes"], ["Site", "Size", None, "Sold"], [None, "width", "height", None]]
    rows = [["Ayr", *ROWS[0]], [None, *ROWS[1]], ["Cork", *ROWS[2]]]
    path = workbook(head + rows, merged=["A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5"])
    table = read_table(path)
    assert table.columns == ["Site", "Size width", "Size height", "Sold"]
    assert table["Site"].to_list() == ["Ayr", "Ayr", "Cork"]
    assert columns_for(path, "Sold") == (["Site", "Size width", "Size height"], 3)
    assert columns_for(path, "height") == (["Site", "width", "Sold"], 3)


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("Size,,Sold\nwidth,height,\n", ["Size width", "Size height", "Sold"]),
        ("Size,Size,Sale\nwidth,height,done\n", ["Size width", "Size height", "Sale done"]),
        ("Box,Lid,Sale\nwidth,width,done\n", ["Box", "Lid", "Sale"]),
        ("Box,Lid,\nwidth,width,done\n", ["Box width", "Lid width", "Lid done"]),
        ("X1,X2,Y\nwidth,height,label\n", ["width", "height", "label"]),
        ("Boxes,,\nwidth,height,label\n", ["width", "height", "label"]),
    ],
)
def test_stacked_headers_in_text(save, head, names):
    table = read_table(save(head + TEXT.partition("\n")[2]))
    assert (table.columns, table.rows()) == (names, ROWS)


@pytest.mark.parametrize("codes", ["X1,X2,Y", "ab,cd,Y"])
def test_the_row_with_the_targets_name_is_the_header(save, codes):
    path = save(f"{codes}\n{TEXT}")
    assert columns_for(path, "label") == (["width", "height"], 3)
    assert columns_for(path, "Y") == (codes.split(",")[:2], 3)


def test_the_sheet_with_the_target_is_read(workbook):
    path = workbook([["key", "meaning"], ["w", "width"]], [["width", "height", "label"], *ROWS])
    assert columns_for(path, "label") == (["width", "height"], 3)


@pytest.mark.parametrize(
    "part", [TEXT, "\ufeff" + TEXT, "Boxes,,\n" + TEXT, TEXT.replace("label\n", "label\ncm,cm,\n")]
)
@pytest.mark.parametrize("block", [16, 1 << 20])
def test_a_header_that_comes_again_is_skipped(save, monkeypatch, part, block):
    monkeypatch.setattr(base, "BLOCK_BYTES", block)
    assert read_table(save(part * 50)).rows() == ROWS * 50


def test_each_pasted_export_may_have_its_own_title(save):
    assert read_table(save(f"May,,\n{TEXT}June,,\n{TEXT}")).rows() == ROWS * 2


def test_a_merged_name_never_takes_a_row_of_data(workbook):
    with pytest.raises(InputError, match="both named 'Size'"):
        read_table(workbook([["Size", None, "Sold"], *ROWS], merged=["A1:B1"]))
    for_looks = workbook([["Size", None, "Sold"], [1, None, "yes"], [2, None, "no"]], merged=["A1:B1", "A2:B2"])
    assert read_table(for_looks).rows() == [(1, "yes"), (2, "no")]
    years = workbook([["Town", "Sales"], [None, 2023, 2024], ["Ayr", 1, 2]], merged=["A1:A2", "B1:C1"])
    assert read_table(years).columns == ["Town", "Sales 2023", "Sales 2024"]


def test_a_header_that_comes_again_in_another_order_is_refused(save):
    with pytest.raises(InputError, match="another order"):
        read_table(save(TEXT + "height,width,label\n2,1,no\n"))


def test_a_workbooks_day_counts_and_durations(workbook):
    days = [date(2024, 1, 1) + timedelta(n) for n in range(40)]
    rows = [[45292 + n if n < 15 else day, timedelta(hours=n, seconds=5)] for n, day in enumerate(days)]
    table = read_table(workbook([["sent", "took"], *rows]))
    assert table.rows() == [(day, 3600 * n + 5) for n, day in enumerate(days)]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1254", "İstanbul Şişli,Çanakkale Boğazı,Iğdır ılık,Eskişehir,Muğla güneşli,Diyarbakır"),
        ("cp1253", "Αθήνα,Θεσσαλονίκη,Πάτρα,Ηράκλειο,Λάρισα,Βόλος"),
        ("cp1255", "ירושלים,תל אביב,חיפה,באר שבע,ראשון לציון,נתניה"),
        ("big5", "臺北市,高雄市,臺中市,新竹縣,花蓮縣,桃園國際機場"),
        ("cp1252", "in £,in $"),
        ("cp1252", "Tromsø,Oslo"),
        ("cp1252", "it’s,“fine”"),
        ("cp866", "Москва,Казань,Новосибирск"),
        ("cp850", "São Paulo,Málaga,Genève,Besançon"),
        ("cp1252", "Zürich,Besançon,Málaga,São Paulo,Genève,Köln"),
    ],
)
def test_code_pages(save, encoding, words):
    cells = words.split(",") * 10
    text = "n,town\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
    assert read_table(save(text.encode(encoding)))["town"].to_list() == cells


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        (member := tarfile.TarInfo("data/t.csv")).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


PACKED = {
    "t.csv.bz2": lambda content: bz2.compress(content, 1),
    "t.csv.zst": zstd.compress,
    "t.csv.xz": lzma.compress,
    "t.csv": gzip.compress,
    "unpacked.csv.gz": bytes,
    "t.zip": lambda content: zipped({"t.csv": content, "README.txt": "Boxes", "__MACOSX/._t.csv": "\0"}),
    "t.tar.gz": tarred,
    "t.parquet.gz": lambda content: gzip.compress(pd.read_csv(io.BytesIO(content)).to_parquet()),
}


@pytest.mark.parametrize("name", PACKED)
def test_compression_and_archives(save, name):
    content = PACKED[name](TEXT.encode())
    assert read_table(save(content, name)).rows() == ROWS
    if name != "unpacked.csv.gz":
        for damaged in (content[: len(content) // 2], content[:14] + bytes(range(250, 0, -1))):
            with pytest.raises(InputError):
                read_table(save(damaged, name))


@pytest.mark.parametrize("names", [("train.csv", "test.csv"), ("train.parquet", "test.parquet")])
def test_an_archive_of_two_tables_names_them(save, names):
    with pytest.raises(InputError, match=f"several files.*{names[0]}"):
        read_table(save(zipped(dict.fromkeys(names, TEXT)), "t.zip"))


def test_a_folder_of_parquet_parts(tmp_path):
    table = pl.DataFrame({"x": range(24), "year": [2023, 2024] * 12})
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for number, part in enumerate(table.iter_slices(2)):
        part.write_parquet(tmp_path / f"parts/part.{number}.parquet")
    assert_frame_equal(read_table(tmp_path / "parts"), table)
    table.to_pandas().to_parquet(tmp_path / "by year", partition_cols=["year"])
    assert_frame_equal(read_table(tmp_path / "by year").sort("x"), table)


def test_statistical_formats_are_refused_by_name(save, tmp_path):
    pd.DataFrame({"x": [1]}).to_stata(tmp_path / "t.dta")
    files = {"Stata": tmp_path / "t.dta", "SPSS": save(b"$FL2@(#)", "t"), "SAS": save(bytes(99), "t.sas7bdat")}
    for name, path in (files | {"ARFF": save("% Boxes\n@relation boxes\n", "t.arff")}).items():
        with pytest.raises(InputError, match=f"in the {name} format"):
            read_table(path)


def test_cells_that_look_like_compression_or_are_long(save):
    assert read_table(save("x^2,b\nx^3,1\nx,2\n")).rows() == [("x^3", 1), ("x", 2)]
    for quote in ("", '"'):
        long = "word " * 40_000 + "end"
        assert read_table(save(f"n,note\n1,a\n2,b\n3,{quote}{long}{quote}\n4,c\n"))["note"][2] == long


@pytest.mark.parametrize(
    "line", ["a" * 250_000, "1" * 250_000 + "x", "ab cd " * 40_000, "a.b/" * 60_000, "'" * 250_000], ids=len
)
def test_one_long_line(save, line):
    assert read_table(save(line + "\n")).shape == (0, 1)


def test_one_long_line_of_names(save):
    assert read_table(save(",".join(f"c{n}" for n in range(40_000)))).shape == (0, 40_000)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_wide_file_keeps_its_separator(save, separator):
    table = pl.DataFrame({f"c{n}": [n + 0.25, n * 1000.5, 7.0] for n in range(200)})
    assert_frame_equal(read_table(save(table.write_csv(separator=separator, decimal_comma=separator != ","))), table)


def test_json_with_nan_and_infinity(save):
    records = [{"x": 1.5, "t": 'a "NaN" \\'}, {"x": float("nan"), "t": "b"}, {"x": float("-inf"), "t": "c"}]
    for text in (json.dumps(records), "\n".join(map(json.dumps, records))):
        assert read_table(save(text, "t.json")).rows() == [(1.5, 'a "NaN" \\'), (None, "b"), (float("-inf"), "c")]


def test_a_line_that_is_not_json_is_named(save):
    with pytest.raises(InputError, match="Line 3 is not a JSON record: '// end'"):
        read_table(save('{"x": 1}\n\n// end\n', "t.jsonl"))


def test_small_files_that_would_take_gigabytes(save, tmp_path):
    with pytest.raises(InputError, match="nested 301 deep"):
        read_table(save(('{"x":1,"o":' + '{"a":' * 300 + "1" + "}" * 301 + "\n") * 30, "t.jsonl"))
    with pytest.raises(InputError, match="60,000 columns"):
        read_table(save("".join(f'{{"k{n}":1}}\n' for n in range(60_000)), "t.jsonl"))
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        (sheet := book.add_worksheet()).write("A1", "x")
        sheet.write("XFD1048576", "oops")
    with pytest.raises(InputError, match="reaches to cell XFD1048576"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "cache"),
    [
        ("0::/pod/job", "pod", "memory.max", "memory.current", "inactive_file"),
        ("4:memory:/docker/job", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_containers_memory_limit_is_seen(save, tmp_path, monkeypatch, line, folder, limit, usage, cache):
    (tmp_path / folder).mkdir()
    for name, content in {limit: 200_000_000, usage: 190_000_000, "memory.stat": f"{cache} 40000000"}.items():
        save(f"{content}\n", f"{folder}/{name}")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", save(line + "\n", "cgroup"))
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    limits.check_memory(4e7, "This")
    with pytest.raises(InputError, match=r"has 0\.05 GB left"):
        limits.check_memory(6e7, "This")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_small_gzip_under_a_ulimit_is_refused(save):
    rows = gzip.compress(b"1,2,3,4\n" * 1_000_000, 1)
    path = save(gzip.compress(b"a,b,c,d\n") + rows * 200, "t.csv.gz")
    code = """
import resource, sys, psutil, gbmtune
gbmtune.read_table(sys.argv[2])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
try:
    gbmtune.read_table(sys.argv[1])
except gbmtune.GbmtuneError as error:
    print(error)
"""
    assert "GB of memory" in subprocess.check_output([sys.executable, "-c", code, path, save(TEXT)], text=True)
