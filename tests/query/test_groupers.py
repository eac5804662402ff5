"""What callers rely on in every grouper, whatever its kind."""

import json
import pickle

import numpy as np
import pytest

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import VariableMeta
from cubetally.config.specs import Bins, Range, Shapes, Subsets
from cubetally.expressions.values import Values
from cubetally.query.groupers.registry import grouper_for

INPUTS = {
    "lat": (Values(np.array([-10.0, 5.0, 15.0, 80.0, np.nan])), VariableMeta("float", axis="lat")),
    "lon": (Values(np.array(10.0)), VariableMeta("float", axis="lon")),
}
BANDS = {"wide": (-20, 20), "north": (0, 20)}
IN_BANDS = [["wide"], ["north", "wide"], ["north", "wide"], [], []]
CASES = {
    "values": (None, [[-10], [5], [15], [80], []]),
    "bins": (Bins("lat", (-20, 0, 20)), [[-20], [0], [0], [], []]),
    "subsets": (Subsets({name: {"lat": (Range(*ends),)} for name, ends in BANDS.items()}), IN_BANDS),
    "shapes": (Shapes("bands.geojson", "name"), IN_BANDS),
}


@pytest.fixture
def folder(tmp_path):
    features = [
        {
            "properties": {"name": name},
            "geometry": {"type": "Polygon", "coordinates": [[[0, south], [20, south], [20, north], [0, north]]]},
        }
        for name, (south, north) in BANDS.items()
    ]
    (tmp_path / "bands.geojson").write_text(json.dumps({"features": features}))
    return tmp_path


def levels_of_each_cell(groups):
    members = np.eye(len(groups.levels), dtype=bool) if groups.members is None else groups.members
    return [groups.levels[members[code]].tolist() if code >= 0 else [] for code in groups.codes]


@pytest.mark.parametrize("kind", CASES)
def test_a_grouper_gives_each_cell_its_groups_within_the_bounds_that_it_states(kind, folder):
    grouping, expected = CASES[kind]
    grouper = grouper_for("lat" if grouping is None else "band", grouping).relative_to(folder)
    groups = grouper.factorize(*zip(*(INPUTS[name] for name in grouper.inputs), strict=True))

    assert levels_of_each_cell(groups) == expected
    assert grouper.groups_per_cell == max(map(len, expected))
    assert grouper.level_count == (None if grouping is None else 2)
    assert grouper.files == ((str(folder / "bands.geojson"),) if kind == "shapes" else ())
    assert pickle.loads(pickle.dumps(grouper)).level_count == grouper.level_count  # as for a loader's workers


def test_subsets_keep_the_order_of_the_config_in_the_table():
    found = Categorical("band", np.array(["north", "wide"]), np.array([0, 1, 2]), VariableMeta("text"))
    (key,) = grouper_for("band", CASES["subsets"][0]).key_columns(found, "band", None)

    assert key.levels.tolist() == ["wide", "north"]
    assert key.codes.tolist() == [1, 0, 2]
