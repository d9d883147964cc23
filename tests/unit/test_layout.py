"""What is imported is declared, and every package is shipped."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.project import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = ("backends", "orchestrator", "recipes", "runners")
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def test_every_library_that_is_imported_is_declared():
    imported = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module.partition(".")[0])
    ours = {"infersweep", *(path.stem for path in (ROOT / "runners/drivers").glob("*.py"))}
    declared = {canonicalize_name(Requirement(x).name) for x in PROJECT["project"]["dependencies"]}
    providers = packages_distributions()
    for name in imported - sys.stdlib_module_names - ours:
        assert declared & set(map(canonicalize_name, providers[name])), name


def test_every_package_is_shipped():
    packages = (path.parent.relative_to(ROOT) for path in SOURCES if path.stem == "__init__")
    expected = {"infersweep", *(".".join(("infersweep", *each.parts)) for each in packages)}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == expected
