"""Random tables of random archives equal NumPy's answer on the whole, however the files hold it."""

import json
import os

import numpy as np
import pandas as pd
import pytest

from support.archives import Archive

SELECTIONS = [
    ({"lat": {"min": -20.3, "max": 33.3}}, "-20.3 <= lat <= 33.3"),
    ({"lon": {"min": -20, "max": 100}}, "lon > 340 or lon < 100"),
    ({"lon": {"min": 160, "max": -160}}, "160 < lon < 200"),
    ({"time": {"min": "2001-02", "max": "2002-01"}}, "2001.1 < time < 2002.06"),
    ({"time": 2002}, "time >= 2002"),
    ({"time.month": [1, 12]}, "`time.month` in (1, 12)"),
    ({"level": 850}, "level == 850"),
    ({"model": "b"}, "model == 'b'"),
]
CONDITIONS = {
    "flag != 1": "flag == 0 or flag == 2",
    "land > 0 and lat < 50": "land > 0 and lat < 50",
    "v > -20 or level == 500": "v > -20 or (level == 500 and v == v)",
}
SQUARE = [[-30, -30], [100, -30], [100, 50], [-30, 50], [-30, -30]]
GROUPINGS = {
    "zone": {"subsets": {"a": {"lat": {"min": 0}}, "b": {"lat": {"max": 40}, "time": 2001}, "c": {"model": "A"}}},
    "belt": {"of": "lat", "edges": [-20.3, 33.3, 75.9]},
    "size": {"of": "v", "edges": [-25, 0, 25]},
    "cover": {"of": "land", "edges": [0, 0.5, 1]},
    "region": {"shapes": "regions.geojson", "name": "name"},
}
GROUPS = {
    "zone": {"a": "lat >= 0", "b": "lat <= 40 and time < 2002", "c": "model == 'A'"},
    "belt": {-20.3: "-20.3 <= lat < 33.3", 33.3: "lat >= 33.3"},
    "size": {-25: "-25 <= v < 0", 0: "0 <= v <= 25"},
    "cover": {0: "land == 0", 0.5: "land >= 0.5"},
    "region": {"square": "-30 < lat < 50 and (lon < 100 or lon > 330)"},
}
KEYS = ["model", "level", "lat", "lon", "time.year", "time.month", "time.hour", "flag", *GROUPINGS]
WEIGHTS = {"area": "area", "time": "duration", "land": "land"}
COLUMNS = {
    "n": "count(u)",
    "gaps": "missing(u * v)",
    "top": "max(u - flag)",
    "total": "sum(u)",
    "average": "mean(v)",
    "spread": "std(u + land)",
    "middle": "quantile(u, 0.37)",
    "covariance": "cov(u, v)",
    "drift": "cov(v, time)",
    "ratio": "sum(u * u) / sum(abs(v) + 1)",
}


def some(random, choices, most):
    choices = list(choices)
    return [choices[at] for at in random.permutation(len(choices))[: random.integers(most + 1)]]


def columns_of(cells, weights):
    """COLUMNS, of one row's cells."""
    u, v, flag, land, time = (cells[name].to_numpy() for name in ("u", "v", "flag", "land", "time"))
    w = cells[[WEIGHTS[name] for name in weights]].to_numpy().prod(axis=1)

    def of_valid(function, *operands, needs_weight=True):
        valid = ~np.isnan([w, *operands]).any(axis=0)
        is_defined = w[valid].sum() > 0 if needs_weight else valid.any()
        return function(w[valid], *(operand[valid] for operand in operands)) if is_defined else np.nan

    def total(x):
        return of_valid(np.dot, x, needs_weight=False)

    def covariance(w, x, y):
        return np.average((x - np.average(x, weights=w)) * (y - np.average(y, weights=w)), weights=w)

    def quantile(w, x):
        return np.quantile(x, 0.37, weights=w, method="inverted_cdf") if weights else np.quantile(x, 0.37)

    return {
        "n": np.count_nonzero(~np.isnan(u)),
        "gaps": np.count_nonzero(np.isnan(u * v)),
        "top": np.fmax.reduce(u - flag),
        "total": total(u),
        "average": of_valid(lambda w, x: np.average(x, weights=w), v),
        "spread": of_valid(covariance, u + land, u + land) ** 0.5,
        "middle": of_valid(quantile, u),
        "covariance": of_valid(covariance, u, v),
        "drift": of_valid(covariance, v, time),
        "ratio": total(u * u) / (total(abs(v) + 1) or np.nan),
    }


def question(random, cells):
    """A table and its rows, or None if it has none."""
    selections, conditions = some(random, SELECTIONS, 2), some(random, CONDITIONS, 1)
    selections = list({next(iter(selection)): (selection, query) for selection, query in selections}.values())
    by, weights = some(random, KEYS, 3), some(random, WEIGHTS, 2)
    for query in [query for _, query in selections] + [CONDITIONS[condition] for condition in conditions]:
        cells = cells.query(query)
    for key in (key for key in by if key in GROUPS):
        cells = pd.concat(cells.query(query).assign(**{key: group}) for group, query in GROUPS[key].items())
    groups = list(cells.groupby(by)) if by else [((), cells)] * (len(cells) > 0)
    table = {
        "select": {name: condition for selection, _ in selections for name, condition in selection.items()},
        "where": " ".join(conditions) or None,
        "by": by,
        "weights": weights,
        "columns": COLUMNS,
        "formats": ["parquet"],
    }
    names = [key.removeprefix("time.") for key in by]
    rows = [dict(zip(names, keys, strict=True)) | columns_of(own, weights) for keys, own in groups]
    return (table, pd.DataFrame(rows)) if rows else None


def in_order(table):
    """Longitudes show in the convention of the files."""
    keys = [name for name in table if name not in COLUMNS]
    table = table.assign(**{key: table[key].astype(float).round(3) % 360 for key in ("lat", "lon") if key in keys})
    return table.sort_values(keys, ignore_index=True) if keys else table


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SEEDS", "8").split())))
def test_any_table_of_any_archive(workspace, seed):
    random = np.random.default_rng(seed)
    archive = Archive(workspace, random)
    square = {"type": "Feature", "properties": {"name": "square"}}
    square["geometry"] = {"type": "Polygon", "coordinates": [SQUARE]}
    (workspace.folder / "regions.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [square]}))
    asked = {f"t{at}": found for at in range(5) if (found := question(random, archive.cells))}

    tables = {name: table for name, (table, _) in asked.items()}
    workspace.tally({"datasets": {"d": archive.dataset}, "groupings": GROUPINGS, "tables": tables})

    for name, (table, expected) in asked.items():
        found, expected = in_order(workspace.table(name)), in_order(expected)
        about = {key: table[key] for key in ("select", "where", "by", "weights")}
        scale = {"total": 1e14 if "area" in table["weights"] else 1}
        found, expected = (each.assign(total=each.total / scale["total"]) for each in (found, expected))
        pd.testing.assert_frame_equal(
            found, expected, check_dtype=False, rtol=1e-6, atol=1e-6, obj=str(about).replace("{", "(").replace("}", ")")
        )


def test_large_chunks_of_small_counts_beside_large_ones(workspace):
    import zarr

    counts = np.random.default_rng(0).integers(0, 200, (4, 1500, 1500), "u2")
    counts[1, 7, 7], counts[2] = 60000, 3
    group = zarr.open_group(workspace.folder / "data/a.zarr", mode="w", zarr_format=2)
    for name, marker in (("v", {}), ("marked", {"_FillValue": 5})):
        attributes = {"_ARRAY_DIMENSIONS": ["t", "y", "x"], **marker}
        options = {"chunks": (1, 1500, 1500), "compressors": {"id": "blosc", "cname": "lz4"}, "fill_value": None}
        group.create_array(name, data=counts, attributes=attributes, **options)
    columns = {"a": "sum(v)", "b": "max(v)", "c": "sum(v * v - 300)", "d": "count(marked)", "e": "std(v)"}
    found, exact = workspace.ask({"by": ["x"], "columns": columns}), counts.astype("i8")
    expected = [exact.sum((0, 1)), exact.max((0, 1)), (exact * exact - 300).sum((0, 1)), (exact != 5).sum((0, 1))]
    np.testing.assert_array_equal(found[list("abcd")].to_numpy().T, expected)
    np.testing.assert_allclose(found.e, exact.std((0, 1)), rtol=1e-12)
