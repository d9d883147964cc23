"""Finds lm_eval's bundled tasks without its index. It needs only the standard library."""

import re
from collections.abc import Collection
from pathlib import Path

_NO_TASKS = (".py", ".pyc", ".md", ".json", ".jsonl", ".txt", ".csv")


def mentioning(names: Collection[str], tasks: Path) -> set[Path]:
    """The folders right below `tasks` in which one of the names is a task, group, tag or member."""
    if not names:
        return set()
    either = "|".join(map(re.escape, names))
    listed = r"""^[ \t]*(?:-|["']?(?:task|group|tag)["']?:)(?:.*[\s"'\[,])?"""
    pattern = re.compile(rf"{listed}(?:{either})(?![\w/.-])".encode(), re.MULTILINE)
    return {
        folder
        for folder in tasks.iterdir()
        if any(
            file.suffix not in _NO_TASKS and file.is_file() and pattern.search(file.read_bytes())
            for file in folder.rglob("*")
        )
    }
