"""report.html, as Chromium shows it."""

import json
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import yaml

from cubetally.report.figures import draw
from cubetally.report.page import write_report
from cubetally.report.wording import duration
from cubetally.system.quantities import in_bytes
from cubetally.tables.display import csv_field
from cubetally.tables.writing import write_table
from support.browser import CHROMIUM, started
from support.tables import column, key, stamp, table

MARKUP = """<img src=x onerror="document.title='ran'"></pre><script>document.title='ran'</script>&amp;"""
ODD_NAME = "a#b %41 <i>"
TABLES = {
    "series": table(
        key("year", np.arange(1990, 2020), "time.year"),
        column("mean", np.arange(30) + 1 / 3, "mean(tas)", "K"),
        name="series",
    ),
    ODD_NAME: table(
        key("file", [MARKUP, "caf\udce9.nc"]),
        key("time", [stamp(2001, 2, 30), None], kind="time", calendar="360_day"),
        key("lat", [float(np.float32(10.1))] * 2, is_float32=True),
        column(MARKUP, [2**70, None], units=MARKUP, dtype=object),
        name=ODD_NAME,
    ),
    "nothing": table(key("k", np.array([], "U1")), column("m", []), name="nothing"),
}
SERIES = {"from": "d", "by": ["time.year", "band"], "columns": {"mean": "mean(tas)"}}
GROUPINGS = {"band": {"of": "frequency", "edges": [1, 2]}}


def report_in(output, skipped=(), warnings=()):
    rows = [("good.nc", "ok", ""), ("idle.nc", "ok", "gave nothing"), *((name, "skipped", "empty") for name in skipped)]
    lines = [("dataset", "file", "status", "note", "store"), *(("d", *row, "") for row in rows)]
    (output / "files.csv").write_text("".join(",".join(map(csv_field, line)) + "\n" for line in lines))
    provenance = {
        "config": {
            "datasets": {"d": {"files": [MARKUP]}},
            "groupings": GROUPINGS | {"unused": {}},
            "tables": {"series": SERIES | {"where": None}, ODD_NAME: {"where": MARKUP}, "nothing": {"plot": False}},
        },
        "versions": {"numpy": "2.1.0"},
        "platform": "Linux",
        "inputs": {"d": [{"file": name, "bytes": 750_000, "status": status} for name, status, _ in rows]},
        "attachments": {"mask.nc": "0"},
        "tables": {name: {"files": {f"tables/{name}.csv": "f" * 64}} for name in sorted(TABLES)},
        "warnings": list(warnings),
        "timings": {"reduce": {"jobs": 3, "seconds": 75}},
    }
    (output / "provenance.json").write_text(json.dumps(provenance))
    write_report(output, TABLES.__getitem__)
    return output / "report.html"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with started(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    output = tmp_path_factory.mktemp("results")
    for each in TABLES.values():
        write_table(each, output / "tables", ["csv"])
        draw(each, {}, output / "figures")
    return report_in(output, [MARKUP, "=1+1.nc", "long" * 60], ["datasets.d: skipped 3 of 5 files", MARKUP])


def rows_of(browser, section):
    return browser.each(f"section:nth-of-type({section}) tr", "[...e.cells].map(cell => cell.textContent)")


def test_the_page_needs_nothing_else(browser, report, tmp_path):
    alone = tmp_path / "report.html"
    alone.write_bytes(report.read_bytes())
    browser.open(alone)
    requests = [event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert browser.heard("Log.entryAdded") == []
    assert browser.each("img", "e.naturalWidth > 0") == [True, True]


def test_text_stays_text(browser, report):
    browser.open(report)
    assert browser.each("script, i, img:not(figure img)") == []
    assert browser.each("#attention li") == [f"{MARKUP}: empty", "=1+1.nc: empty", "long" * 60 + ": empty", MARKUP]
    assert rows_of(browser, 2) == [
        ["file", "time", "lat", f"{MARKUP} ({MARKUP})"],
        [MARKUP, "2001-02-30T00:00:00", "10.1", "1,180,591,620,717,411,303,424"],
        ["caf\\xe9.nc", "\N{EN DASH}", "10.1", "\N{EN DASH}"],
    ]


def test_warnings_come_first_and_tables_in_the_order_of_the_config(browser, report):
    browser.open(report)
    assert browser.each("h2") == ["3 files skipped", "1 warning", *TABLES, "Inputs", "Provenance"]


def test_definition_and_first_rows(browser, report):
    browser.open(report)
    assert yaml.safe_load(browser.each("pre")[0]) == SERIES | {"groupings": GROUPINGS}
    rows = rows_of(browser, 1)
    assert (len(rows), rows[0], rows[-1]) == (11, ["year", "mean (K)"], ["1999", "9.33333"])


def test_inputs_and_timings(browser, report):
    browser.open(report)
    assert browser.each("header p")[-1] == "3 tables from 2 files (1.5 MB)"
    assert rows_of(browser, 4)[1] == ["d", MARKUP, "2", "3", "1.5 MB"]
    assert browser.each("#inputs li") == ["idle.nc: gave nothing", "mask.nc"]
    assert rows_of(browser, 5)[1] == ["reduce", "3", "1 min 15 s"]


def test_every_link_leads_somewhere(browser, report):
    browser.open(report)
    links = [urlsplit(link) for link in browser.each("a", "e.href")]
    assert {unquote(link.fragment) for link in links} - set(browser.each("[id]", "e.id")) == {""}
    present = {str(path) for path in report.parent.rglob("*.*") if not path.match("figures/nothing.*")}
    assert {unquote(link.path) for link in links} == present


@pytest.mark.parametrize("width", [360, 1400])
def test_the_page_fits_the_window(browser, report, width):
    browser.open(report, width)
    browser.each("details", "e.open = true")
    assert browser.each("html", "e.scrollWidth - e.clientWidth") == [0]


def test_thousands_of_skipped_files_leave_the_tables_in_sight(browser, tmp_path):
    browser.open(report_in(tmp_path, [f"{n}.nc" for n in range(3000)]))
    assert browser.each("section", "e.offsetTop")[0] < 600
    assert browser.each("#attention details p") == ["The other 2,500 are in files.csv."]


def test_a_clean_run_says_so(tmp_path):
    assert "No skipped files and no warnings." in report_in(tmp_path).read_text()


def test_sizes_and_durations_round_into_the_next_unit():
    assert [in_bytes(n) for n in (0, 999, 1000, 999_499, 999_999)] == ["0 bytes", "999 bytes", "1 kB", "999 kB", "1 MB"]
    assert [duration(s) for s in (0.04, 59.99, 3599.9)] == ["0.0 s", "1 min 0 s", "1 h 0 min"]
