"""From names on a command line to checked recipes: `extends`, then `--set`, then the schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from infersweep.orchestrator.foreign import formats
from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.document import Items, Repeat, Table, Text, locate, merge
from infersweep.orchestrator.inputs.errors import Problem, Where, collecting, refuse, suggest
from infersweep.orchestrator.inputs.objects import document_of
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import FLAG_KEYS, normalise
from infersweep.runners.flags import flag_name

MAX_FILES_EXTENDED = 64
_SUFFIXES = (".yaml", ".yml")
# Sections that a lone value may stand for, which must be spelled out before they can merge.
_SHORTHANDS = {"model": "id", "router": "type"}


# `key=value`, or a key and a Python value.
Setting = str | tuple[str, Any]


def load_recipes(
    names: Sequence[str | Mapping[str, Any]],
    settings: Sequence[Setting] = (),
    problems: list[Problem] | None = None,
) -> list[RecipeFile]:
    """Each name is a file, a folder or a shipped recipe, or else it is a recipe's own keys.

    A file of srt-slurm or InferenceX may be followed by a colon and the part of it to take.
    Given `problems`, a file that cannot be read is noted there and left out.
    """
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
            files += _load(source, settings)
    return files


def load_recipe(path: Path, settings: Sequence[Setting] = ()) -> RecipeFile:
    """A native recipe."""
    return _checked(path, _extended(path, (), []), settings)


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


def _load(source: _Source, settings: Sequence[Setting]) -> Iterator[RecipeFile]:
    if formats.is_foreign(source.root):
        for each in formats.translate(source.root, source.repeats, source.selector):
            file = _checked(source.path, normalise(each.document), settings)
            yield replace(file, foreign=True, notes=tuple(each.notes))
    elif source.selector:
        raise refuse(Where(str(source.path)), "has no parts to pick; use --shape and its like")
    elif source.is_file:
        yield load_recipe(source.path, settings)
    else:
        yield _checked(source.path, _over_its_bases(source.root, (), []), settings)


def _checked(path: Path, merged: Table, settings: Sequence[Setting]) -> RecipeFile:
    for setting in settings:
        merged = _apply(merged, setting)
    file = RecipeFile(str(path), validate(Recipe, merged), merged)
    _check_references(file)
    return file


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
    return cast(Table, merge(merged, _spelled_out(own)))


def _spelled_out(table: Table) -> Table:
    for section, key in _SHORTHANDS.items():
        if isinstance(value := table.get(section), Text):
            table[section] = Table(value.where, [(Text(key, value.where), value)])
    return table


def _apply(root: Table, setting: Setting) -> Table:
    typed = isinstance(setting, str)
    path, equals, text = (
        setting.partition("=") if isinstance(setting, str) else (setting[0], "=", "")
    )
    where = Where(f"--set {path}" if typed else f"set[{path!r}]")
    steps = path.strip().split(".")
    if not equals or not all(steps) or len(steps) > document.MAX_DEPTH:
        raise refuse(where, "expected key=value; write it like args.max-num-seqs=64")
    if steps[0] == "extends":
        raise refuse(where, "`extends` cannot be set from here; write it in a file")
    if not typed:
        value = document_of(setting[1], where.file)
    elif steps[-2:-1] in (["env"], ["client_env"]) and text != "null":
        value = Text(text, where, quoted=True)
    else:
        value = document.parse(text, where)
    return cast(Table, merge(root, _spelled_out(normalise(_patch(root, steps, value, where)))))


def _patch(base: Any, steps: list[str], value: Any, where: Where, flags: bool = False) -> Any:
    """The layer that puts `value` at `steps` when it is merged over `base`."""
    if not steps:
        return value
    if isinstance(base, list):
        if not steps[0].isdecimal() or (index := int(steps[0])) >= len(base):
            raise refuse(where, f"`{steps[0]}` is no index of that list; count from 0")
        entry = merge(base[index], normalise(_patch(base[index], steps[1:], value, where)))
        kept = [] if entry is None else [entry]
        return Items(where, [*base[:index], *kept, *base[index + 1 :]])
    known = base if isinstance(base, dict) else {}
    if flags:
        steps = [flag_name(steps[0]), *steps[1:]]
    # A key may hold dots itself. One that exists wins; a new flag takes all that is left.
    lengths = (n for n in range(len(steps), 0, -1) if ".".join(steps[:n]) in known)
    length = next(lengths, len(steps) if flags else 1)
    key = ".".join(steps[:length])
    below = _patch(known.get(key), steps[length:], value, where, key in FLAG_KEYS)
    return Table(where, [(Text(key, where), below)])


def _check_references(file: RecipeFile) -> None:
    recipe = file.recipe
    labels = [topology.label for topology in recipe.topologies]

    def check(names: Sequence[str] | None, known: Sequence[str], *path: str | int) -> None:
        for name in names or ():
            if name not in known:
                message = f"`{name}` is not in this recipe; {suggest(name, known)}"
                raise refuse(file.where(*path), message)

    for index, topology in enumerate(recipe.topologies):
        check(topology.workloads, list(recipe.workloads), "topologies", index, "workloads")
    for index, override in enumerate(recipe.overrides):
        when = ("overrides", index, "when")
        check(override.when.topology, labels, *when, "topology")
        check(override.when.workload, list(recipe.workloads), *when, "workload")
