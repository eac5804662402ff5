import csv
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.dataset.sheets import read_rows
from cubetally.errors import UserError


@pytest.fixture
def sheet(tmp_path):
    def read(content):
        (tmp_path / "s.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(str(tmp_path / "s.csv"), ["file"])

    return read


def with_column(cells, separator):
    return f"file{separator}x\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    "content",
    [
        "file,site\na.nc,Zürich\nb.nc,Oslo",
        "\ufeffFile;SITE\r\na.nc;Zürich\r\n;\r\n\r\nb.nc ;\xa0Oslo\r\n",
        "site\tfile\t\rZürich\ta.nc\t\rOslo\tb.nc\r".encode("utf-16"),
        "sep=;\nfile;site\na.nc;Zürich\nb.nc;Oslo\n".encode("cp1252"),
        "Runs, by site,,\nfile,\n,,\nfile,site,\na.nc,Zürich,\nb.nc,Oslo,\n",
        '"file" , "site"\n"a.nc" , "Zürich" \n"b.nc", "Oslo"\n',
        "# made today\n#file,site\na.nc,Zürich\n# c.nc,Rome\nb.nc,Oslo\n# end",
        ",file,site\n0,a.nc,Zürich\n1,b.nc,Oslo\n",
        "file,site\na.nc,Zürich\n\ufefffile,site\nb.nc,Oslo\n",
    ],
)
def test_as_spreadsheets_save_it(sheet, content):
    assert sheet(content).columns == {"file": ["a.nc", "b.nc"], "site": ["Zürich", "Oslo"]}


def test_rows_know_their_lines(sheet):
    found = sheet('title\nfile,note\n\na,"two\nlines"\nb\n')
    assert (found.lines, found.texts("Note")) == ([4, 6], ["two\nlines", ""])


def test_one_column_may_hold_any_separator(sheet):
    assert sheet("file\na;b.nc\n").texts("file") == ["a;b.nc"]


@pytest.mark.parametrize(
    "content, said",
    [
        ("\n\n", "empty"),
        ("file,site\n", "no rows"),
        ("files,site\na,b", "Did you mean 'files'"),
        ("file,Site,site\na,b,c", "two columns are named 'site'"),
        ("file,site\na,Paris, Texas", "line 2: 'Texas' is under no header"),
        ('file,site\na,"Oslo\nb,Rome', "line 2: a double quote"),
        ("file\n" + "a\n" * 3000 + "\0/b", "line 3002: .*NUL"),
        (b"PK\x03\x04\x14\0", "Save it as CSV"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_sheets(sheet, content, said):
    with pytest.raises(UserError, match=f"s.csv.*{said}"):
        sheet(content)


@pytest.mark.parametrize(
    "cells, separator, labels",
    [
        (["10", "-2"], ",", [10, -2]),
        (["10", "2.5"], ",", [10.0, 2.5]),
        (["10", "2,5"], ";", [10.0, 2.5]),
        (["2001-02-03", "2001-02-03T12:00+02:00"], ",", [datetime(2001, 2, 3), datetime(2001, 2, 3, 10)]),
        (["2/13/2001 6:30", "1/2/2001"], ",", [datetime(2001, 2, 13, 6, 30), datetime(2001, 1, 2)]),
        (["13/02/2001", "01/02/2001"], ",", [datetime(2001, 2, 13), datetime(2001, 2, 1)]),
        (["01.02.2001"], ";", [datetime(2001, 2, 1)]),
        (["2001/2/3 4:05:06.5"], ",", [datetime(2001, 2, 3, 4, 5, 6, 500000)]),
        (["01", "10"], ",", None),
        (["1.1", "1.10"], ",", None),
        (["12E4", "3"], ",", None),
        (["1", ""], ",", None),
        (["1", "9" * 20], ",", None),
        (["01/02/2001"], ",", None),
        (["2001-02-30"], ",", None),
    ],
)
def test_a_column_has_a_type_only_if_every_cell_has(sheet, cells, separator, labels):
    assert repr(sheet(with_column(cells, separator)).labels("x")) == repr(labels or cells)


@pytest.mark.parametrize(
    "cells, separator, numbers",
    [
        (["1.234", "007", "1e3", "", "NA", "\N{MINUS SIGN}2"], ",", [1.234, 7, 1000, None, None, -2]),
        (["1,234", "5"], ";", [1.234, 5]),
        (["1.234", "0.5"], ";", [1.234, 0.5]),
        (["1,234", "0,5"], "\t", [1.234, 0.5]),
        ([str(2**53 + 1)], ",", [2**53 + 1]),
    ],
)
def test_numbers(sheet, cells, separator, numbers):
    assert sheet(with_column(cells, separator)).numbers("x") == numbers


@pytest.mark.parametrize(
    "cells, separator", [(["5", "1,234"], ","), (["5", "1.234"], ";"), (["0,5", "1.234"], ";"), (["5", "40 m"], ",")]
)
def test_doubtful_numbers_are_never_guessed(sheet, cells, separator):
    with pytest.raises(UserError, match=f"line 3.*'{cells[1]}'"):
        sheet(with_column(cells, separator)).numbers("x")


CELLS = st.text('ab,;\t"\n |', max_size=6).map(lambda inner: f"<{inner}>")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path, rows, separator):
    with open(tmp_path / "s.csv", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("note", "file"), *rows])
    found = read_rows(str(tmp_path / "s.csv"), ["file"])
    assert list(zip(found.texts("note"), found.texts("file"), strict=True)) == rows
