"""Writes native recipes and cluster profiles from servers' commands and other tools' files."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.orchestrator.control.arguments import Paths, StrPath, paths
from infersweep.orchestrator.control.observer import PROGRAM, Observer
from infersweep.orchestrator.foreign import formats, srt_cluster
from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.planning import folds
from infersweep.orchestrator.planning.recipe_text import as_yaml
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from infersweep.orchestrator.recipe.schema import Recipe
from infersweep.orchestrator.recipe.settings import normalise
from infersweep.orchestrator.runs.logs import one_line

if TYPE_CHECKING:
    from infersweep.orchestrator.foreign.server_commands import Imported

STDIN = "stdin"
EDIT_THE_WORKLOAD = "The workload and the concurrencies are examples: change them to yours."


def import_recipes(files: Paths, out: StrPath) -> list[Path]:
    """Write a recipe for each server's command, srt-slurm file or InferenceX file, in `out`.

    A command is read from a file that is not YAML, or from `-`, which is stdin. It is never run.
    The top of each file lists what did not come along. Returns the files that were written.

    Raises `InputError`, and writes nothing, if one of those exists already.
    """
    return write_imports(list(map(str, paths(files))), Path(out))


def write_imports(names: Sequence[str], out: Path, observer: Observer = PROGRAM) -> list[Path]:
    scripts = [name for name in names if _is_a_script(name)]
    profiles = [name for name in names if name not in scripts and _is_profile(Path(name))]
    files = load_recipes([name for name in names if name not in (*scripts, *profiles)])
    if native := next((file for file in files if not file.foreign), None):
        raise refuse(Where(native.source), "is a native recipe already; leave it out")
    texts: dict[Path, str] = {}

    def unused(stem: str) -> Path:
        stems = (stem, *(f"{stem}-{n + 2}" for n in range(len(texts))))
        return next(path for each in stems if (path := out / f"{each}.yaml") not in texts)

    for name in profiles:
        texts[unused("cluster")] = _profile(name, files[0].recipe.gpus_per_node if files else None)
    for recipe, sources in (folded := folds.fold(files)):
        path = unused(_stem(recipe["name"]))
        notes = [note for file in sources for note in file.notes]
        header = _header([file.source for file in sources], notes)
        texts[path] = header + as_yaml({**recipe, "name": path.stem})
    remarks: list[str] = []
    for name in scripts:
        imported = _from_script(name)
        path = unused(_stem(imported.recipe["name"]))
        said = [f"line {note.where.line}: {note.message}" for note in imported.notes]
        if imported.mounts:
            profile = unused(f"{path.stem}-cluster")
            texts[profile] = as_yaml({"backend": "local", "mounts": imported.mounts})
            said.append(f"its container needs mounts, so run it with --cluster {profile.name}")
        header = _comments(
            [
                f"Imported from {Path(STDIN if name == '-' else name).name}. {EDIT_THE_WORKLOAD}",
                *said,
            ]
        )
        texts[path] = header + as_yaml({**imported.recipe, "name": path.stem})
        remarks += (f"{path.name}: {line}" for line in dict.fromkeys(said))
    if taken := next((path for path in texts if path.exists()), None):
        raise refuse(Where(str(taken)), "exists already; remove it, or choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error
    if files:
        observer.say(f"{len(files)} recipe(s) folded into {len(folded)}")
    for remark in remarks:
        observer.say(remark)
    return list(texts)


def _stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] or "recipe"


def _is_a_script(name: str) -> bool:
    path = Path(name)
    is_a_file = path.exists() and not path.is_dir()  # It may be a pipe.
    return name == "-" or (is_a_file and path.suffix.lower() not in (".yaml", ".yml", ".json"))


def _from_script(name: str) -> "Imported":
    from infersweep.orchestrator.foreign.server_commands import translate

    file = STDIN if name == "-" else name
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise refuse(Where(file), f"cannot be read: {error.strerror}; check the path") from error
    imported = translate(document.decode(data, file), file)
    recipe = normalise(imported.recipe)
    model = recipe["model"]["id"] if isinstance(recipe["model"], dict) else recipe["model"]
    title = Path(name).stem if Path(name).is_file() else Path(model).name.lower()
    recipe["name"] = _stem(title)
    validate(Recipe, recipe)  # Its lines are still those of the script.
    return replace(imported, recipe=recipe)


def _is_profile(path: Path) -> bool:
    root = document.read(path, repeats=[]) if path.is_file() else None
    return root is not None and srt_cluster.is_profile(root) and not formats.is_foreign(root)


def _profile(name: str, gpus_per_node: int | None) -> str:
    notes = load_cluster(name, gpus_per_node).notes
    keys = srt_cluster.translate(document.read(Path(name)), gpus_per_node).document
    return _header([name], notes) + as_yaml({key: value for key, value in keys.items() if value})


def _header(sources: Sequence[str], notes: Sequence[Remark]) -> str:
    """Where it came from, and what did not come with it."""
    origins = (f"Imported from {Path(source).name}" for source in sources)
    return _comments([*origins, *(note.message for note in notes)])


def _comments(lines: Sequence[str]) -> str:
    return "".join(f"# {one_line(line)}\n" for line in dict.fromkeys(lines))
