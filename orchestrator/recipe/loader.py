"""From names on a command line to checked recipes: `extends`, `--set`, the matrix, the schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from infersweep.orchestrator.foreign import formats
from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.document import Repeat, Table, Text, locate, merge
from infersweep.orchestrator.inputs.errors import Problem, Where, collecting, refuse, suggest
from infersweep.orchestrator.inputs.objects import document_of
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.recipe import matrix
from infersweep.orchestrator.recipe.changes import (
    KeyChange,
    Setting,
    changed,
    read_setting,
    spelled_out,
)
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import normalise

MAX_FILES_EXTENDED = 64
_SUFFIXES = (".yaml", ".yml")


def load_recipes(
    names: Sequence[str | Mapping[str, Any]],
    settings: Sequence[Setting] = (),
    problems: list[Problem] | None = None,
    varied: Sequence[Setting] = (),
) -> list[RecipeFile]:
    """Each name is a file, a folder or a shipped recipe, or else it is a recipe's own keys.

    A file of srt-slurm or InferenceX may be followed by a colon and the part of it to take.
    Given `problems`, a file that cannot be read is noted there and left out. A recipe with a
    matrix, to which `varied` adds, comes back as a recipe for each topology and combination.
    """
    changes = list(map(read_setting, settings))
    axes = [read_setting(each, "matrix") for each in varied]
    found: list[_Source] = []
    for number, name in enumerate(names):
        if isinstance(name, str):
            with collecting(problems):
                found += _sources(name, problems)
        else:
            title = f"recipes[{number}]" if len(names) > 1 else "recipe"
            found.append(_Source(Path(title), None, document_of(name, title), [], is_file=False))
    sources = {(source.path, source.selector, source.is_file): source for source in found}
    files: list[RecipeFile] = []
    for source in sources.values():
        with collecting(problems):
            files += _load(source, changes, axes)
    return files


def load_recipe(path: Path) -> RecipeFile:
    """A native recipe, or the first combination of its matrix."""
    return _checked(path, _extended(path, (), []), [])[0]


@dataclass(frozen=True)
class _Source:
    path: Path
    selector: str | None
    root: Table
    repeats: list[Repeat]
    is_file: bool = True


def _read(path: Path, selector: str | None = None) -> _Source:
    repeats: list[Repeat] = []
    root = document.read(path, tags=("!function",), repeats=repeats)
    return _Source(path, selector, root, repeats)


def _load(
    source: _Source, settings: Sequence[KeyChange], varied: Sequence[KeyChange]
) -> Iterator[RecipeFile]:
    if formats.is_foreign(source.root):
        for each in formats.translate(source.root, source.repeats, source.selector):
            for file in _checked(source.path, normalise(each.document), settings, varied):
                yield replace(file, foreign=True, notes=tuple(each.notes), sweep=each.sweep)
    elif source.selector:
        raise refuse(Where(str(source.path)), "has no parts to pick; use --shape and its like")
    elif source.is_file:
        yield from _checked(source.path, _extended(source.path, (), []), settings, varied)
    else:
        yield from _checked(source.path, _over_its_bases(source.root, (), []), settings, varied)


def _checked(
    path: Path, merged: Table, settings: Sequence[KeyChange], varied: Sequence[KeyChange] = ()
) -> list[RecipeFile]:
    for setting in settings:
        merged = changed(merged, setting.key.split("."), setting.value, setting.where)
    if matrix.has_topologies(merged) and (varied or matrix.has_cells(merged)):
        cells = matrix.expand(merged, varied, settings)
        files = [
            RecipeFile(str(path), validate(Recipe, doc), doc, cell=cell) for doc, cell in cells
        ]
    else:
        files = [RecipeFile(str(path), validate(Recipe, merged), merged)]
    check_references(files)
    return files


def _sources(name: str, problems: list[Problem] | None) -> list[_Source]:
    file, _, selector = name.rpartition(":")
    if file.endswith(_SUFFIXES) and not Path(name).exists():
        return [_read(shipped.find(file, shipped.RECIPES, "recipe"), selector)]
    path = shipped.find(name, shipped.RECIPES, "recipe")
    if not path.is_dir():
        return [_read(path)]
    found, bases = [], set[Path]()
    for each in (p for p in sorted(path.rglob("*")) if p.suffix in _SUFFIXES and p.is_file()):
        with collecting(problems):
            found.append(_read(each))
            bases.update(base.resolve() for base, _ in _bases(found[-1].root))
    # Families, cluster profiles and task files may share the folder.
    recipes = [
        source
        for source in found
        if formats.is_foreign(source.root)
        or source.root.keys() >= {"name", "topologies"}
        or (source.path.resolve() not in bases and source.root.keys() & {"topologies", "extends"})
    ]
    if not recipes:
        raise refuse(Where(name), "the folder holds no recipe; name a file or another folder")
    return recipes


def _bases(table: Table) -> Iterator[tuple[Path, Where]]:
    names = table.get("extends") or []
    for name in names if isinstance(names, list) else [names]:
        if not isinstance(name, Text):
            raise refuse(locate(table, ["extends"]), "`extends` lists paths; write [base.yaml]")
        own = name.where.folder / name
        for path in (own, shipped.RECIPES / name, shipped.RECIPES / f"{name}.yaml"):
            if path.is_file():
                yield path, name.where
                break
        else:
            raise refuse(name.where, f"there is no {own}; give a path relative to this file")


def _extended(path: Path, chain: tuple[Path, ...], seen: list[Path]) -> Table:
    seen.append(path)
    return _over_its_bases(document.read(path), (*chain, path.resolve()), seen)


def _over_its_bases(root: Table, chain: tuple[Path, ...], seen: list[Path]) -> Table:
    own: Table = normalise(root)
    merged = Table(own.where)
    for base, where in _bases(own):
        if base.resolve() in chain:
            cycle = " -> ".join(p.name for p in (*chain, base))
            raise refuse(where, f"`extends` forms a cycle ({cycle}); remove this entry")
        if len(seen) > MAX_FILES_EXTENDED:
            limit = f"the limit of {MAX_FILES_EXTENDED} files"
            raise refuse(where, f"`extends` is over {limit}; fold some together")
        merged = merge(merged, _extended(base, chain, seen))
    return cast(Table, merge(merged, spelled_out(own)))


def check_references(files: Sequence[RecipeFile]) -> None:
    """They are the cells of one recipe, or the recipe itself."""
    labels = list({t.label: None for file in files for t in file.recipe.topologies})

    def check(names: Sequence[str] | None, known: Sequence[str], *path: str | int) -> None:
        for name in names or ():
            if name not in known:
                message = f"`{name}` is not in this recipe; {suggest(name, known)}"
                raise refuse(file.where(*path), message)

    keys = {".".join(c.place) for file in files if file.cell for c in file.cell.choices}
    for file in files:
        recipe = file.recipe
        for index, topology in enumerate(recipe.topologies):
            check(topology.workloads, list(recipe.workloads), "topologies", index, "workloads")
            check_topology(file, index)
        unmixed = [name for name, workload in recipe.workloads.items() if not workload.of]
        for name, workload in recipe.workloads.items():
            where = ("workloads", name, "of")
            if nested := [x for x in workload.of if x in recipe.workloads and x not in unmixed]:
                message = f"`{min(nested)}` is a mix itself; list its workloads here"
                raise refuse(file.where(*where), message)
            for member in workload.of:
                check([member], unmixed, *where, member)
        for index, override in enumerate(recipe.overrides):
            when = ("overrides", index, "when")
            check(override.when.topology, labels, *when, "topology")
            check(override.when.workload, list(recipe.workloads), *when, "workload")
        check(recipe.eval.for_each if recipe.eval else (), [*keys, "all"], "eval", "for_each")
    if len(labels) > len({file.recipe.endpoint for file in files}) and files[0].recipe.endpoint:
        raise refuse(
            files[0].where("endpoint"), "an `endpoint` has one topology; keep the one it runs"
        )


def check_topology(file: RecipeFile, index: int) -> None:
    recipe, topology = file.recipe, file.recipe.topologies[index]
    own = (recipe.workloads[name] for name in topology.workloads or recipe.workloads)
    if not topology.paces() and not all(workload.speeds for workload in own):
        message = "`concurrency` is missing; add it, or a `request_rate`"
        raise refuse(file.where("topologies", index), message)
    gpus = sum(count * topology.parallelism(role).gpus for role, count in topology.shape.workers)
    if topology.total_gpus not in (None, gpus):
        fix = 'write the shape as "*agg" or "*p*d", or remove `total_gpus`'
        message = f"{topology.label} has {gpus} GPUs, and not {topology.total_gpus}; {fix}"
        raise refuse(file.where("topologies", index, "total_gpus"), message)
