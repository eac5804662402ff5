"""pyproject.toml, the lock file and the imports agree."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def imported_packages():
    for path in (CHECKOUT / "workflow").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_a_dependency_or_in_an_extra_for_users():
    for_users = [text for name, texts in EXTRAS.items() if name not in ("test", "benchmarks") for text in texts]
    declared = {canonicalize_name(Requirement(text).name) for text in [*PROJECT["dependencies"], *for_users]}
    providers = packages_distributions()
    undeclared = {
        package
        for package in set(imported_packages()) - {*sys.stdlib_module_names, "cubetally", "torch"}
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [])))
    }
    assert undeclared == set()


def test_the_lock_file_satisfies_every_requirement():
    lines = (CHECKOUT / "envs/lock.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    locked = [text for name, texts in EXTRAS.items() if name != "torch" for text in texts]
    for wanted in map(Requirement, [*PROJECT["dependencies"], *locked]):
        if wanted.name != "cubetally":
            versions = [
                each.version for pin in pins if pin.name == canonicalize_name(wanted.name) for each in pin.specifier
            ]
            assert versions, f"{wanted} is not locked: run `make lock`"
            assert all(version in wanted.specifier for version in versions), f"{wanted}: run `make lock`"
