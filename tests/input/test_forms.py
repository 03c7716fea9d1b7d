"""Files as people save them give the clean result, or a message that names the cause."""

import bz2
import gzip

import pytest
from support.inputs import column, rows_of, summed, totals

from panewise import PanewiseError, read

CLEAN = "ts,k,v\n2026-03-14 09:00:01,北京,1.5\n2026-03-14 09:30:00,Köln,1234.25\n2026-03-14 10:00:00,北京,\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "decimal commas between tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("1234.25", '"1234,25"'),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line feed": CLEAN.rstrip(),
    "spaces after separators": CLEAN.replace(",", ", "),
    "spaces around separators": CLEAN.replace(",", " , "),
    "everything quoted": "".join('"' + line.replace(",", '", "') + '"\r\n' for line in CLEAN.splitlines()),
    "header case": CLEAN.replace("ts,k,v", "TS,K,V"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales;;\n;;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n , ,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "n/a": CLEAN.replace(",\n", ",n/a\n"),
    "#N/A": CLEAN.replace(",\n", ",#N/A\n"),
    "slashed dates": CLEAN.replace("2026-03-14 0", "2026/3/14 ").replace("-", "/"),
    "dotted dates": CLEAN.replace("2026-03-14", "14.03.2026"),
    "chinese dates": CLEAN.replace("2026-03-14", "2026年3月14日"),
    "month names": CLEAN.replace("2026-03-14", "14 Mar 2026").replace(":00,", ":00 AM,"),
    "exponents": CLEAN.replace("1.5", "1.5E+00"),
}


def result(path, **options):
    return [list(row.values()) for row in rows_of(totals(read(path, time="ts", **options)))]


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_result(saved, form):
    clean = result(saved(CLEAN))
    assert sorted(row[2:] for row in clean[:2]) == [["Köln", 1, 1234.25], ["北京", 1, 1.5]]
    assert result(saved(FORMS[form], "my data [1]/销售 2026.csv")) == clean


@pytest.mark.parametrize(("name", "pack"), [("a.csv.gz", gzip.compress), ("a.csv.bz2", bz2.compress), ("a", bytes)])
def test_the_name_gives_the_compression(saved, name, pack):
    assert result(saved(pack(CLEAN.encode()), name)) == result(saved(CLEAN))


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16"])
def test_another_encoding_is_one_option_which_the_error_names(saved, block, encoding):
    path = saved(CLEAN.encode(encoding), "other.csv")
    with pytest.raises(PanewiseError, match="encoding="):
        result(path)
    block(7)
    assert result(path, encoding=encoding) == result(f"{path}?encoding={encoding}") == result(saved(CLEAN))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN.replace("2026-03-14", "03/04/2026"), "line 2.*day or the month first.*time_format"),
        (CLEAN.replace("2026-03-14", "2026-02-30"), "line 2.*is not a time"),
        (CLEAN.replace("1234.25", "$12"), r"line 3: '\$12' in column 'v' is not a number"),
        (CLEAN.replace("1234.25", '"12,5"'), "line 3.*decimal mark"),
        ('ts,k,v\n2026-03-14,a,"1,234"\n', "line 2.*thousands or a fraction.*decimal="),
        ("ts;k;v\n2026-03-14;a;1.234\n", "line 2.*thousands or a fraction.*decimal="),
        (CLEAN.replace("1234.25", "1,2"), "line 3.*3 fields, but has 4"),
        (CLEAN.replace(",1234.25", ""), "line 3.*3 fields, but has 2"),
        (CLEAN.replace("Köln", '"Köln'), "line 3.*quote is not closed"),
        (CLEAN.replace("Köln", '"Kö"ln'), "line 3.*after its closing quote"),
        (CLEAN + "Total,,1235.75\n", "line 5: 'Total'"),
        ("ts,k,v,v\n", "two columns named 'v'"),
        ("ts,k,w,other\n2026-03-14,a,1,2\n", "no column 'v'.*'ts', 'k', 'w', 'other'"),
        (b"PK\x03\x04\n", "workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0), "gzip"),
    ],
)
def test_what_cannot_be_read_names_its_cause(saved, content, told):
    with pytest.raises(PanewiseError, match=told):
        result(saved(content))


def test_options_settle_what_is_ambiguous(saved):
    path = saved("v;w\n1.234;1\n1,234;1\n")
    assert summed(path, decimal=".") == [1.234, 1234]
    assert summed(path, decimal=",") == [1234, 1.234]
    dates = saved("ts\n03/04/2026 10:00\n")
    for pattern, month in [("%d/%m/%Y %H:%M", 4), ("%m/%d/%Y %H:%M", 3), ("%d/%m/%Y %M:%S", 4)]:
        assert column(dates, "ts", time="ts", time_format=pattern)[0].month == month


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_an_empty_file_gives_an_empty_result(saved, name):
    assert result(saved("", name)) == []


def test_a_header_alone_gives_its_columns(saved):
    assert result(saved("ts,k,v")) == []
    assert read(saved("ts,k,v\n")).to_arrow().column_names == ["ts", "k", "v"]


def test_text_keeps_its_spaces_quotes_and_line_feeds(saved):
    assert column(saved('v,w\n a ,1\n5" pipe,2\n"say ""x"",\nthen y",3\n')) == [" a ", '5" pipe', 'say "x",\nthen y']


def test_a_single_column_is_not_mistaken_for_a_title(saved):
    assert column(saved("v\nhello\nworld\nthere\nagain\n")) == ["hello", "world", "there", "again"]


def test_dialect_options(saved):
    assert column(saved("1:'a:b'\n2:none\n"), names="n,v", delimiter=":", quote="'", null="none") == ["a:b", None]
    assert column(saved("v,n\na,1\n"), names=["n", "v"]) == ["a"]
    assert column(saved("x,y\n1,a\n"), names=["n", "v"], header=True) == ["a"]
    assert column(saved("1,a\n"), "column1", header=False) == ["a"]
    assert column(saved('a,"b\r\n\n北京\n'), "line", format="text") == ['a,"b', "北京"]
