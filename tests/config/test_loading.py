import json
import math
from dataclasses import replace
from datetime import date

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from cubetally.config import specs
from cubetally.config.loading import load_settings
from cubetally.config.naming import needed_tables, output_columns
from cubetally.errors import UserError
from support.workspace import one_table

FULL = """
output: out/
memory_mb: 4e3
datasets:
  d:
    files: [a/*.nc, b]
    labels: "{model}_{start:%Y}.nc"
    group: /ku/
    rename: {t2m: tas}
    time: start
    units: {tas: degC, share: 1}
    missing_values: {tas: 1e20, n: [-1, .nan]}
    valid_range: Ignore
    overlap: last
    on_bad_file: skip
    convert: no
    zarr: {format: 2, chunks: {time: 10}}
    fingerprint: metadata
    rollups: [lat, lon]
    attach:
      land: {file: "fx/{model}.nc"}
      length: {file: lengths.csv, match: baseline}
      normal: {table: base, column: m}
groupings:
  band: {subsets: {low: {f: {max: 470e6}}, 850: {f: [1, {min: 5}]}}}
  size: {of: tas, edges: [-.inf, 0, 1e3]}
  region: {shapes: r.geojson, name: NAME}
tables:
  spread: {from: anomaly, by: band, columns: {s: "std(a, ddof=1)"}, plot: false}
  anomaly:
    select: {time: {min: 2001-02-03}}
    where: length < 5
    by: [band, size, time.month, start.month]
    weights: area
    columns: {a: mean(tas - normal)}
    formats: NetCDF
    plot: {kind: line, x: time.month, facet: band}
  base: {by: [time.month], columns: {m: mean(tas)}, formats: []}
  plain: {by: region, variables: tas, statistics: [median], select: }
"""


@pytest.fixture(scope="module")
def full():
    return load_settings(yaml.safe_load(FULL))


def test_every_key_of_a_dataset(full):
    dataset = full.datasets["d"]
    markers = dataset.reading.missing_values
    assert markers["tas"] == (1e20,) and markers["n"][0] == -1 and math.isnan(markers["n"][1])
    assert dataset == specs.DatasetSpec(
        name="d",
        files=("a/*.nc", "b"),
        labels="{model}_{start:%Y}.nc",
        reading=specs.Reading("ku", {"t2m": "tas"}, "start", {"tas": "degC", "share": "1"}, markers, False),
        attach={
            "land": specs.FileAttachment("fx/{model}.nc", "land"),
            "length": specs.CsvAttachment("lengths.csv", ("baseline",), "length"),
            "normal": specs.TableAttachment("base", "m"),
        },
        overlap="last",
        on_bad_file="skip",
        convert=False,
        store=specs.StoreOptions(2, {"time": 10}),
        fingerprint="metadata",
        rollups=(("lat", "lon"),),
    )
    assert (full.output, full.memory_mb) == ("out", 4000)


def test_every_key_of_a_table(full):
    table = full.tables["anomaly"]
    assert (table.source, table.weights, table.formats) == ("d", ("area",), ("netcdf",))
    assert table.select == {"time": (specs.Range("2001-02-03"),)}
    assert table.groupings == {
        "band": specs.Subsets({"low": {"f": (specs.Range(None, "470e6"),)}, "850": {"f": (1, specs.Range(5))}}),
        "size": specs.Bins("tas", (-math.inf, 0, "1e3")),
    }
    assert table.plot == {"kind": "line", "x": "time.month", "facet": ["band"]}
    assert output_columns(table) == ("band", "size", "time_month", "start_month", "a")
    assert output_columns(full.tables["plain"]) == ("region", "variable", "median")
    assert full.tables["plain"].groupings == {"region": specs.Shapes("r.geojson", "NAME")}
    assert (full.tables["spread"].plot, full.tables["base"].plot, full.tables["base"].formats) == (None, {}, ())


def test_tables_follow_those_that_they_need(full):
    assert list(full.tables) == ["base", "anomaly", "spread", "plain"]
    assert [needed_tables(full, table) for table in full.tables.values()] == [(), ("base",), ("anomaly",), ()]


def test_over_a_table_a_grouping_is_its_key(full):
    assert full.tables["spread"].groupings == {}


def test_the_resolved_config_is_strict_json_and_loads_again(full):
    again = load_settings(json.loads(json.dumps(full.resolved, allow_nan=False)))
    assert again.resolved == full.resolved
    assert again.tables["plain"] == full.tables["plain"]


def test_files_alone_give_a_summary_and_the_defaults_of_the_specs():
    loaded = load_settings({"datasets": {"a": {"files": "x"}, 2001: {"files": "y"}}, "tables": None})
    assert list(loaded.tables) == ["a_summary", "2001_summary"]
    table = loaded.tables["a_summary"]
    assert output_columns(table) == ("variable", "count", "missing", "min", "max", "mean", "std")
    assert table == specs.TableSpec("a_summary", "a", table.columns, per_variable=True)
    assert loaded.datasets["a"] == specs.DatasetSpec("a", ("x",))
    assert replace(loaded, resolved={}) == specs.Settings(loaded.datasets, loaded.tables)


def test_chunks_may_name_a_renamed_dimension():
    loaded = load_settings(one_table({}, rename={"valid_time": "time"}, zarr={"chunks": {"time": 4}}))
    assert loaded.datasets["d"].store.chunks == {"time": 4, "valid_time": 4}


def test_home_and_environment_variables(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("FX", "/fx")
    loaded = load_settings(one_table({}, {"output": "~/out"}, labels="{m}.nc", attach={"a": {"file": "${FX}/{m}.nc"}}))
    assert (loaded.output, loaded.datasets["d"].attach["a"].file) == ("/home/me/out", "/fx/{m}.nc")


def test_a_sheet_learns_how_the_config_spells_its_labels():
    loaded = load_settings(one_table({"by": ["Site", "depth", "Start.year"]}, sheet="s.csv"))
    assert loaded.datasets["d"].capitalised == ("Site", "Start")


def refusal(config):
    with pytest.raises(UserError) as caught:
        load_settings(config)
    return str(caught.value)


@pytest.mark.parametrize(
    "table, place, said",
    [
        ("selct: {x: 0}", "", "Did you mean 'select'"),
        ("source: d", "", "unknown key 'source'"),
        ("from: dd", ".from", "Did you mean 'd'"),
        ("select: {x: {mn: 0}}", ".select.x", "Did you mean 'min'"),
        ("select: {x: {min:5}}", ".select.x", "space after its colon"),
        ("select: {x: {}}", ".select.x", "give `min`"),
        ("select: {x: []}", ".select.x", "empty"),
        ("select: {x: }", ".select.x", "not nothing"),
        ("select: {x: [[0, 5]]}", ".select.x", "not a list"),
        ("select: {x: .nan}", ".select.x", "NaN"),
        ("select: {country: NO}", ".select.country", "quotes"),
        ("select: x > 5", ".select", "expected a mapping"),
        ("where: qc = 0", ".where", "write '=='"),
        ("by: [x, x]", ".by", "twice"),
        ("by: [variable]", ".by", "two columns named 'variable'"),
        ("{by: time.year, columns: {year: max(v)}}", ".columns", "two columns named 'year'"),
        ("columns: {m: maen(v)}", ".columns.m", "Did you mean 'mean'"),
        ("columns: {p: quantile(v, 0.9)}", ".columns", "Put it in quotes"),
        ("columns: {p: 'quantile(v, 95)'}", ".columns.p", "0.95"),
        ("{weights: area, columns: {s: 'std(v, ddof=1)'}}", ".columns.s", "weights"),
        ("columns: [mean(v)]", ".columns", "expected a mapping"),
        ("{columns: {m: mean(v)}, statistics: [min]}", "", "not both"),
        ("statistics: [stdev]", ".statistics", "Did you mean 'std'"),
        ("statistics: [quantile]", ".statistics", "belongs in `columns`"),
        ("formats: [parket]", ".formats", "Did you mean 'parquet'"),
        ("plot: map", ".plot", "{kind: map}"),
        ("plot: {kind: pie}", ".plot.kind", "bars, heatmap"),
        ("plot: {x: mean}", ".plot.x", "is a column"),
        ("plot: {columns: man}", ".plot.columns", "Did you mean 'mean'"),
        ("{by: time.year, plot: {x: year, facet: time.year}}", ".plot", "different keys"),
    ],
)
def test_mistakes_in_a_table(table, place, said):
    message = refusal(one_table(yaml.safe_load(table)))
    assert message.startswith(f"tables.t{place}") and said in message


@pytest.mark.parametrize(
    "dataset, place, said",
    [
        ("{files: a, sheet: b}", "", "not both"),
        ("files: ", "", "give `files` or `sheet`"),
        ("files: ''", ".files", "empty"),
        ("overlap: frist", ".overlap", "Did you mean 'first'"),
        ("convert: maybe", ".convert", "true or false"),
        ("zarr: {format: 4}", ".zarr.format", "Known: 2, 3"),
        ("zarr: {chunks: {x: 0}}", ".zarr.chunks.x", "from 1 up"),
        ("missing_values: {v: none}", ".missing_values.v", "a number"),
        ("labels: {model}", ".labels", "quotes"),
        ("labels: a.nc", ".labels", "no label"),
        ("labels: '{model.nc'", ".labels", "cannot read"),
        ("labels: '{n:integer}'", ".labels", "Did you mean 'int'"),
        ("labels: '{n:int}/{n}'", ".labels", "different types"),
        ("labels: '{t:%m%d}'", ".labels", "no year"),
        ("labels: '{t:%Y%M}'", ".labels", "%M the minute"),
        ("labels: '{t:%Y%Q}'", ".labels", "%Q"),
        ("labels: '{file}.nc'", ".labels", "each file's path"),
        ("{labels: '{m}', attach: {m: {file: a.nc}}}", ".attach", "both an attachment and a label"),
        ("{labels: '{model}', attach: {a: {file: '{modle}.nc'}}}", ".attach.a.file", "Did you mean 'model'"),
        ("attach: {a: {file: a.csv}}", ".attach.a", "needs `match`"),
        ("attach: {a: {table: t, variable: x}}", ".attach.a", "only with `file`"),
        ("attach: {a: {table: u}}", ".attach.a.table", "unknown table 'u'"),
        ("attach: {a: {table: t, column: men}}", ".attach.a.column", "Did you mean 'mean'"),
    ],
)
def test_mistakes_in_a_dataset(dataset, place, said):
    message = refusal(one_table({}, **yaml.safe_load(dataset)))
    assert message.startswith(f"datasets.d{place}:") and said in message


@pytest.mark.parametrize(
    "top, said",
    [
        ("outptu: x", "config: unknown key 'outptu'. Did you mean 'output'"),
        ("datasets: ", "datasets: this key is required"),
        ("{version: 2, novelty: 1}", "Upgrade"),
        ("memory_mb: 4GB", "memory_mb: expected a number without a unit"),
        ("output: $NO_SUCH_VARIABLE/out", "NO_SUCH_VARIABLE is not set"),
        ("output: s3://bucket/out", "not URLs"),
        ("tables: {../t: }", "tables.../t: this name becomes a file name"),
        ("tables: {t: , T: }", "share their files"),
        ("datasets: {a: {files: x}, b: {files: y}}", "say which dataset to read: a, b"),
        ("tables: {d: , t: {from: d}}", "both a dataset and a table"),
        ("tables: {a: {from: b}, b: {from: c}, c: {from: a}}", "cycle: a -> b -> c -> a"),
        ("tables: {a: , b: {from: a, columns: {m: max(maen)}}}", "tables.b.columns.m: in the table 'a', unknown"),
        ("tables: {a: {by: time.year}, b: {from: a, by: time.month}}", "unknown column 'time.month'"),
        ("groupings: {g: {of: v}}", "groupings.g: `of` needs `edges`"),
        ("groupings: {g: {of: v, edges: [1]}}", "groupings.g.edges: give at least 2"),
        ("groupings: {g: {}}", "give `subsets` or `of` or `shapes`"),
        ("{groupings: {v: {of: v, edges: [0, 1]}}, tables: {t: {by: v}}}", "a name of its own"),
        ("{groupings: {g: {subsets: {a: {}}}}, tables: {t: {select: {g: a}}}}", "Only `by`"),
    ],
)
def test_mistakes_across_the_config(top, said):
    assert said in refusal(one_table({}, yaml.safe_load(top)))


def test_a_cycle_through_an_attachment():
    config = one_table({"columns": {"m": "mean(v - normal)"}}, attach={"normal": {"table": "t", "column": "m"}})
    assert "cycle: t -> t" in refusal(config)


def test_mistakes_are_named_together():
    message = refusal(one_table({"selct": {}, "colums": {}}, overlap="no"))
    assert all(word in message for word in ("3 mistakes", "selct", "colums", "overlap"))


def _places(value, above=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*above, key)
        yield from _places(item, (*above, key))


ODD_VALUES = [None, True, 0, -1.5, math.inf, 10**400, "", "x", "{", "\ud800", b"x", date(2001, 1, 1), [], [[]], [None]]


@settings(max_examples=300)
@given(
    st.sampled_from(list(_places(yaml.safe_load(FULL)))),
    st.sampled_from([*ODD_VALUES, {}, {None: None}, {1: {}}, [{"a": 1}]]),
)
def test_any_value_anywhere_loads_or_is_refused(place, value):
    config = holder = yaml.load(FULL, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    try:
        loaded = load_settings(config)
    except UserError as error:
        assert "Input should" not in str(error)
    else:
        assert json.dumps(loaded.resolved, allow_nan=False)
