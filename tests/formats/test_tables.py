"""Tables and IDs as people really save and type them."""

import gzip
import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsha_cli.common.errors import InputError
from bsha_cli.declarations.settings import ProjectSettings
from bsha_cli.formats.covariates import read_covariates
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import read_ids, read_tables, write_tsv
from tests.commands import table, write

ROWS = [
    ["id", "age", "site"],
    ["007", "61.5", "Zürich"],
    ["7", "-0.25", "New York"],
    ["NA", "70", "Zürich"],
    ["1e3", "5e-1", "Oslo"],
]


def text(separator, rows=ROWS, end="\n", cell="{}"):
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


SAVED = {
    "tabs": text("\t").encode(),
    "commas": text(",").encode(),
    "commas and spaces": text(", ").encode(),
    "spaces": text("   ", cell='"{}"').encode(),
    "semicolons and decimal commas": text(";").replace(".", ",").encode(),
    "quoted decimal commas": text(",", cell='"{}"').replace(".", ",").encode(),
    "BOM and CRLF": text(",", end="\r\n").encode("utf-8-sig"),
    "old Mac": text("\t", end="\r").encode(),
    "UTF-16": text("\t", end="\r\n").encode("utf-16"),
    "Windows-1252": text(",").encode("cp1252"),
    "blank rows": ("\n" + text(",", end="\n,,\n\n")).encode(),
    "title": ("Study covariates, exported today\n\n" + text("\t")).encode(),
    "padded title": ("Subject,,\n,,\n" + text(",")).encode(),
    "comments": ("# id of each subject\n" + text(",")).encode(),
    "empty last columns": text(",", end=",,\n").encode(),
    "row numbers": "".join(f"{n or ''}," + line for n, line in enumerate(text(",").splitlines(True))).encode(),
    "R's row names": "".join(
        (f"{n}\t" if n else "") + line for n, line in enumerate(text("\t").splitlines(True))
    ).encode(),
}


def read_table(path, *id_columns):
    return read_tables([path], id_columns)[0]


def assert_clean(path):
    found = read_table(Path(path))
    assert found.people.iid.tolist() == ["007", "7", "NA", "1e3"]
    assert list(found.columns) == ["age", "site"]
    assert found.numbers("age").tolist() == [61.5, -0.25, 70, 0.5]
    assert found.labels("site").tolist() == ["zürich", "new york", "zürich", "oslo"]


@pytest.mark.parametrize("way", SAVED)
def test_a_table_saved_in_another_way_reads_the_same(way):
    Path("t.txt").write_bytes(SAVED[way])
    assert_clean("t.txt")


def test_gzip_and_workbooks():
    Path("t.csv.gz").write_bytes(gzip.compress(SAVED["commas"]))
    assert_clean("t.csv.gz")
    book = openpyxl.Workbook()
    for row in (["A title"], [], ROWS[0], [7, 61.5, "Zürich"], [7, -0.25, "New York"], *ROWS[3:]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.save("t.xlsx")
    assert_clean("t.xlsx")


@pytest.mark.parametrize(
    "header", ["FID IID", "#FID IID", "fid iid", "#IID", "id", "ID", "participant_id", "eid", "Subject", "SUBJECT"]
)
def test_usual_id_columns(header):
    found = read_table(
        write(
            "t.txt",
            f"{header} age\n" + "".join("0 " * (" " in header) + f"{name} 3\n" for name in ("-9", "002_S_0295")),
        )
    )
    assert found.people.iid.tolist() == ["-9", "002_S_0295"]
    assert list(found.columns) == ["age"]


def test_an_unusual_id_column_must_be_named():
    path = write("t.csv", "age,Code,sex\n3,a,M\n4,b,F\n")
    with pytest.raises(InputError, match="no ID column"):
        read_table(path)
    assert read_table(path, "code").people.iid.tolist() == ["a", "b"]


def test_missing_values():
    cells = ["", "NA", "n/a", "NaN", ".", "-9", "1"]
    for header, present in (("FID,IID", [1]), ("family,id", [-9, 1])):
        values = read_table(
            write("t.csv", f"{header},x\n" + "".join(f"0,p{n},{cell}\n" for n, cell in enumerate(cells)))
        ).numbers("x")
        assert values[~np.isnan(values)].tolist() == present


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,x\na,1\nb,2\na,3\n", "'a' more than once"),
        ("id,x\na,1\nb,2\nc,unknown\nd,4\n", "line 4: 'unknown' in the numeric column 'x'"),
        ("id,x\na,1\n,2\n", "line 3: this row has no ID"),
        ("id x y\na 1 2\nb 2\nc 3 4\n", "line 3: this row has 2 cells"),
        ("id\tx\na\t1,234\nb\t2,500\n", "thousands"),
        ("id;x;y\na;1.234;0,5\nb;2.500;1,5\n", "thousands"),
        ('id,x\na,"1,234.5"\nb,"2,345.6"\n', "not a plain number"),
        ("id,x,x\na,1,2\n", "more than one column named 'x'"),
        ("id,x\n" + "".join(f"p{n},note {chr(65 + n)}\n" for n in range(20)), "'x' of t.txt has 20 different labels"),
        ("id,x\n", "no rows"),
        ("\n\n", "empty"),
        ("1.5\n2.5\n", "no IDs"),
        ("\0\1\2" * 9, "not a text table"),
    ],
)
def test_what_is_ambiguous_stops_with_its_cause(content, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read_covariates([read_table(write("t.txt", content))], ProjectSettings())


def test_labels_have_one_level_for_each_real_value():
    found = read_table(write("t.csv", "id,sex,site\na,M,1\nb,m ,2\nc,F,3.0\nd, f,3\n"))
    for settings, columns in (
        (ProjectSettings(raw=True), ["sex=m", "site"]),
        (ProjectSettings(raw=True, categorical="SITE"), ["sex=m", "site=2", "site=3"]),
        (ProjectSettings(), ["sex=m", "site=2", "site=3"]),
    ):
        assert [name for each in read_covariates([found], settings) for name in each.design(np.arange(4))] == columns


@pytest.mark.parametrize(
    "content", ["a\nb\n", "id\na\nb\n", "0 a\n0 b\n", "#FID\tIID\n1\ta\n2\tb\n", "f a 0 0 1 -9\nf b 0 0 2 -9\n"]
)
def test_lists_of_people(content):
    assert read_ids(write("ids.txt", content)).iid.tolist() == ["a", "b"]


NAMES = st.lists(st.text("0179eENA-_.xé", min_size=1, max_size=5), min_size=2, max_size=12, unique=True)


@given(NAMES, st.data(), st.sampled_from(["\t", ",", ";", " "]), st.sampled_from(["\n", "\r\n"]))
def test_any_ids_and_numbers_survive(names, data, separator, end):
    values = data.draw(st.lists(st.floats(-1e30, 1e30), min_size=len(names), max_size=len(names)))
    Path("t.txt").write_bytes(text(separator, [["id", "x"], *zip(names, values, strict=True)], end).encode())
    found = read_table(Path("t.txt"))
    assert found.people.iid.tolist() == names
    assert found.numbers("x").tolist() == values


@given(NAMES, st.data())
def test_people_are_matched_by_id_in_any_order(names, data):
    others = data.draw(st.permutations(names))[1:]
    rows = People.of(others, ["0"] * len(others), "a").match(People.of(names, names, "b"))
    assert [others[row] if row >= 0 else None for row in rows] == [name if name in others else None for name in names]


def test_family_ids_count_only_where_iids_repeat():
    ours = People.of(["1", "1", "2"], ["a", "b", "c"], "fam")
    assert ours.match(People.of(["2", "1", "1"], ["0", "b", "a"], "table")).tolist() == [2, 1, 0]
    with pytest.raises(InputError, match="list has no FID"):
        ours.match(People.of(["1"], None, "list"))


def test_bids_prefixes_match_with_a_note(caplog):
    caplog.set_level("INFO", "bsha")
    assert People.of(["sub-7", "sub-007"], None, "bids").match(People.of(["007", "7"], None, "fam")).tolist() == [1, 0]
    assert "sub-" in caplog.text


@pytest.mark.parametrize(
    ("count", "cause"), [(9, r"no ID in common.*'1'.*'001'"), (120, "leading zeros: sheet has '1' where fam has '001'")]
)
def test_dropped_zeros_stop(count, cause):
    sheet, fam = (
        People.of([f"{n + 1:0{width}}" for n in range(count)], None, name) for width, name in ((1, "sheet"), (3, "fam"))
    )
    with pytest.raises(InputError, match=cause):
        sheet.match(fam)


def test_names_stay_text_in_a_spreadsheet():
    write_tsv(Path("t.tsv"), ["name", "=x"], [["=1+1", -0.5], ["@a\tb", np.nan], ["-2+3", 1], ['"=q', 2], ["plain", 3]])
    assert table("t.tsv").to_dict("list")["name"] == ["'=1+1", "'@a b", "'-2+3", '"=q', "plain"]
    assert Path("t.tsv").read_text().startswith("name\t'=x\n'=1+1\t-0.5\n")


def test_the_real_tables_read_as_they_are(data):
    shapes = {
        "EUR_subset.pheno2.covars": 4,
        "eur_plink19.eigenvec": 5,
        "eur_plink2.eigenvec": 5,
        "qtab_participants.tsv": 8,
        "qtim_participants.tsv": 9,
    }
    found = {name: read_table(data / "tables" / name) for name in shapes}
    for name, width in shapes.items():
        lines = (data / "tables" / name).read_text().strip().splitlines()
        assert (len(found[name].people), len(found[name].columns)) == (len(lines) - ("19" not in name), width)
    assert (
        found["eur_plink19.eigenvec"].numbers("eur_plink19_1")[0]
        == found["eur_plink2.eigenvec"].numbers("PC1")[0]
        == -0.0152117
    )
    age, sex = read_covariates([found["qtim_participants.tsv"]], ProjectSettings(columns="sex,age"))[::-1]
    assert not age.categorical and set(sex.values) == {"f", "m"}
    for name, cause in (("HLC_covariates.txt", "no IDs"), ("hcp_header_only.csv", "no rows")):
        with pytest.raises(InputError, match=cause):
            read_table(data / "tables" / name)
