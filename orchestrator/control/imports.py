"""Writes native recipes and cluster profiles from srt-slurm and InferenceX files."""

import re
from collections.abc import Sequence
from pathlib import Path

from infersweep.orchestrator.control.arguments import Paths, StrPath, paths
from infersweep.orchestrator.control.observer import PROGRAM, Observer
from infersweep.orchestrator.foreign import formats, srt_cluster
from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.planning import folds
from infersweep.orchestrator.planning.recipe_text import as_yaml
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from infersweep.orchestrator.runs.logs import one_line


def import_recipes(files: Paths, out: StrPath) -> list[Path]:
    """Translate srt-slurm and InferenceX files or folders, and return the files written in `out`.

    Raises `InputError`, and writes nothing, if one of those exists already.
    """
    return write_imports(list(map(str, paths(files))), Path(out))


def write_imports(names: Sequence[str], out: Path, observer: Observer = PROGRAM) -> list[Path]:
    profiles = [name for name in names if _is_profile(Path(name))]
    files = load_recipes([name for name in names if name not in profiles])
    if native := next((file for file in files if not file.foreign), None):
        raise refuse(Where(native.source), "is a native recipe already; leave it out")
    texts: dict[Path, str] = {}

    def unused(stem: str) -> Path:
        stems = (stem, *(f"{stem}-{n + 2}" for n in range(len(texts))))
        return next(path for each in stems if (path := out / f"{each}.yaml") not in texts)

    for name in profiles:
        texts[unused("cluster")] = _profile(name, files[0].recipe.gpus_per_node if files else None)
    for recipe, sources in folds.fold(files):
        path = unused(re.sub(r"[^\w.-]+", "-", recipe["name"]).strip(".-")[:100] or "recipe")
        notes = [note for file in sources for note in file.notes]
        header = _header([file.source for file in sources], notes)
        texts[path] = header + as_yaml({**recipe, "name": path.stem})
    if taken := next((path for path in texts if path.exists()), None):
        raise refuse(Where(str(taken)), "exists already; remove it, or choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error
    if files:
        observer.say(f"{len(files)} recipe(s) folded into {len(texts) - len(profiles)}")
    return list(texts)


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
    lines = dict.fromkeys((*origins, *(note.message for note in notes)))
    return "".join(f"# {one_line(line)}\n" for line in lines)
