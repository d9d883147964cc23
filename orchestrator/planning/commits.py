"""Recipes as they were at a commit."""

import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.recipe.schema import RecipeFile

_OPTION = Where("--changed-since")


@dataclass(frozen=True)
class Checkout:
    """A copy, in `folder`, of the repository at `top`."""

    top: Path
    folder: Path

    def name(self, path: str) -> str:
        """What was then at a path. Outside the repository, nothing is known to have changed."""
        now = Path(path).resolve()
        return (
            str(self.folder / now.relative_to(self.top)) if now.is_relative_to(self.top) else path
        )

    def at_home(self, file: RecipeFile) -> RecipeFile:
        """The recipe with the real path of a model beside it, since that is part of an id."""
        model = file.recipe.model
        paths = {key: getattr(model, key) for key in ("id", "tokenizer") if getattr(model, key)}
        moved = {
            key: path.replace(str(self.folder), str(self.top), 1) for key, path in paths.items()
        }
        return replace(
            file, recipe=file.recipe.model_copy(update={"model": model.model_copy(update=moved)})
        )


@contextmanager
def snapshot(ref: str, sources: Sequence[str]) -> Iterator[Checkout]:
    here = Path(sources[0]).resolve().parent
    top = Path(_git(here, ["rev-parse", "--show-toplevel"], "keep the recipes in a git repository"))
    verify = ["rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"]
    commit = _git(
        top, verify, f"fetch `{ref}` first; in GitHub Actions, check out with fetch-depth 0"
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "tree").resolve()
        _git(
            top,
            ["clone", "--quiet", "--shared", "--no-checkout", ".", str(folder)],
            "check the disk",
        )
        _git(folder, ["fetch", "--quiet", "origin", commit], "check the repository")
        _git(folder, ["checkout", "--quiet", "--detach", commit], "check the disk")
        yield Checkout(top, folder)


def commits_of(sources: Iterable[str]) -> dict[str, str]:
    """For each file that is kept in git, the commit that is checked out, with any `-dirty`."""
    folders = {
        source: Path(source).resolve().parent for source in sources if Path(source).is_file()
    }
    describe = ["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    commits = {}
    for folder in set(folders.values()):
        with swallowing(InputError, doing=f"asking for the commit of {folder}"):
            commits[folder] = _git(folder, describe, "it is left out")
    return {source: commits[folder] for source, folder in folders.items() if folder in commits}


def _git(folder: Path, arguments: list[str], fix: str) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments], capture_output=True, text=True
        )
    except FileNotFoundError as error:
        raise refuse(_OPTION, "git is not on PATH; install it") from error
    if done.returncode:
        raise refuse(_OPTION, f"{done.stderr.strip()}; {fix}")
    return done.stdout.strip()
