"""What is imported is declared, every package is shipped, and the tree stays easy to read."""

import ast
import re
import sys
import tomllib
from collections import Counter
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
    ours = {"infersweep", *(path.stem for path in (ROOT / "runners/drivers").iterdir())}
    declared = {canonicalize_name(Requirement(x).name) for x in PROJECT["project"]["dependencies"]}
    providers = packages_distributions()
    for name in imported - sys.stdlib_module_names - ours:
        assert declared & set(map(canonicalize_name, providers[name])), name


def test_every_package_is_shipped():
    packages = (path.parent.relative_to(ROOT) for path in SOURCES if path.stem == "__init__")
    expected = {"infersweep", *(".".join(("infersweep", *each.parts)) for each in packages)}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == expected


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in SOURCES if not path.stem.startswith("__"))
    assert max(sizes.values()) <= 15, sizes.most_common(1)


def test_no_two_classes_share_a_name():
    nodes = (node for path in SOURCES for node in ast.parse(path.read_text()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_file_that_contributing_names_exists():
    named = re.findall(
        r"`(\w+/[\w/.]+\.(?:py|js|json|ts))`", (ROOT / "CONTRIBUTING.md").read_text()
    )
    folders = (ROOT, ROOT / "orchestrator", ROOT / "orchestrator/reporting")
    assert [name for name in named if not any((x / name).exists() for x in folders)] == []
