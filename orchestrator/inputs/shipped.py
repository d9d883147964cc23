"""Finds the file that a name on the command line stands for."""

from pathlib import Path

from infersweep import recipes
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest

RECIPES = Path(recipes.__file__).parent
CLUSTERS = RECIPES / "clusters"
TASKS = RECIPES / "tasks"


def find(name: str, shelf: Path, what: str) -> Path:
    """The user's own file if there is one, else the shipped file of that name."""
    shipped = {file.stem: file for file in shelf.glob("*.yaml")}
    if name in shipped and not Path(name).is_file():
        return shipped[name]
    if Path(name).exists():
        return Path(name)
    raise refuse(Where(name), f"no such file, and no shipped {what}; {suggest(name, shipped)}")
