"""A dataset's `define`: variables that are expressions of others."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from cubetally.config.naming import mentions
from cubetally.config.specs import TableSpec
from cubetally.errors import UserError
from cubetally.expressions.parser import parse_condition
from cubetally.expressions.tree import Node, names, substitute, walk
from cubetally.limits import EXPRESSION_CHARACTERS, EXPRESSION_DEPTH
from cubetally.statistics.registry import SIGNATURES


def parse_definitions(texts: Mapping[str, str], place: str) -> dict[str, Node]:
    """Each definition in terms of undefined names alone. `place` is the key `define` in the config."""
    trees = {}
    for name, text in texts.items():
        try:
            trees[name] = parse_condition(text, SIGNATURES)
        except UserError as error:
            raise UserError(f"{place}.{name}: {error}") from None
    try:
        order = list(TopologicalSorter({name: names(tree) for name, tree in trees.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise UserError(
            f"{place}.{cycle[0]}: it is defined by itself: {' -> '.join(cycle)}. Give the new variable a new name."
        ) from None
    for name in filter(trees.__contains__, order):
        trees[name] = _expanded(trees[name], trees, f"{place}.{name}")
    return trees


def with_definitions(table: TableSpec, definitions: Mapping[str, Node]) -> TableSpec:
    """The table with the definitions written into its expressions. Those that it names elsewhere go into `define`."""
    if not definitions:
        return table
    place = f"tables.{table.name}"
    columns = tuple(
        replace(column, tree=_expanded(column.tree, definitions, f"{place}.columns.{column.name}"))
        for column in (() if table.per_variable else table.columns)
    )
    where = table.where and _expanded(table.where, definitions, f"{place}.where")
    table = replace(table, columns=columns or table.columns, where=where)
    return replace(table, define={name: definitions[name] for _, name in mentions(table) if name in definitions})


def _expanded(node: Node, definitions: Mapping[str, Node], place: str) -> Node:
    expanded = substitute(node, definitions)
    if any(islice(walk(expanded), EXPRESSION_CHARACTERS, None)) or _height(expanded) > EXPRESSION_DEPTH:
        raise UserError(f"{place}: with its definitions written out, the expression is too long. Simplify it.")
    return expanded


def _height(node: Node) -> int:
    return 1 + max(map(_height, getattr(node, "operands", ())), default=0)
