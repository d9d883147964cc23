"""What has been released still imports, and what is imported is declared."""

import ast
import inspect
import sys
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions
from operator import attrgetter

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.project import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = ("backends", "orchestrator", "recipes", "runners")
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def check(line):
    module, _, rest = line.partition(":")
    name, _, listed = rest.removesuffix(")").partition("(")
    found = import_module(f"infersweep.{module}")
    found = attrgetter(name)(found) if name else found
    if not listed:
        return
    words, signature = listed.split(","), inspect.signature(found)
    positional = [word.removesuffix("=") for word in words[: [*words, "*"].index("*")]]
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(**{word.removesuffix("="): None for word in words if word != "*"})
    signature.bind(**{word: None for word in words if word[-1] not in "*="})


def test_every_released_name_still_imports_and_takes_its_arguments():
    broken = []
    for line in (ROOT / "tests/formats/names.txt").read_text().split():
        try:
            check(line)
        except (ImportError, AttributeError, TypeError, AssertionError) as error:
            broken.append(f"{line}: {error}")
    assert broken == []


def test_a_moved_module_is_the_same_module():
    from infersweep.orchestrator import faults
    from infersweep.orchestrator.model import faults as new

    assert faults is new
    assert not hasattr(import_module("infersweep.orchestrator.locking"), "no_such_name")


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
