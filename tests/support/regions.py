"""Cubes of a size that suits a test."""

from contextlib import contextmanager
from unittest import mock

from cubetally.engine.cubes import placing, planning, regions


@contextmanager
def in_regions(rows=150):
    """Makes small tables into cubes of many regions and shards. Gives the numbers of regions made in each way."""
    small = {"PARTIAL_BYTES": 0, "FEWEST_ROWS": 1, "REGION_ROWS": rows, "MOST_REGION_ROWS": rows, "SHARD_CELLS": 4000}
    reducer, made = regions.RegionReducer, {"dense": 0, "partials": 0}

    def counting(way, method):
        def counted(*arguments):
            region = method(*arguments)
            made[way] += 1
            return region

        return counted

    ways = {"_dense": counting("dense", reducer._dense), "_by_partials": counting("partials", reducer._by_partials)}
    with (
        mock.patch.multiple(planning, **small),
        mock.patch.object(placing, "FEWEST_CELLS_PER_PART", 0),
        mock.patch.multiple(reducer, **ways),
    ):
        yield made
