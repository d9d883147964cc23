"""Tells the formats apart."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from infersweep.orchestrator.foreign import inferencex, srt_slurm, variants
from infersweep.orchestrator.foreign.reader import Translation
from infersweep.orchestrator.foreign.srt_workers import repeat_note
from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.document import Repeat, Table


def is_foreign(root: Table) -> bool:
    return srt_slurm.is_recipe(root) or inferencex.is_master(root)


def translate(root: Table, repeats: list[Repeat], selector: str | None) -> list[Translation]:
    """In these formats a repeated key is no error: the last one wins, as it does in their tools."""

    @cache
    def read(path: Path) -> tuple[Table, list[Repeat]]:
        own: list[Repeat] = []
        return document.read(path, repeats=own), own

    def join(path: Path, selector: str | None) -> list[Translation]:
        return _noted(
            list(map(srt_slurm.translate, variants.expand(read(path)[0], selector))), read(path)[1]
        )

    if inferencex.is_master(root):
        return _noted(list(inferencex.translate(root, selector, join)), repeats)
    return _noted(list(map(srt_slurm.translate, variants.expand(root, selector))), repeats)


def _noted(translations: list[Translation], repeats: list[Repeat]) -> list[Translation]:
    notes = [repeat_note(key, first, last) for key, first, last in repeats if first != last]
    return [replace(each, notes=[*each.notes, *notes]) for each in translations]
