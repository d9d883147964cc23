"""Measures the table that a recipe's `acceptance` reads, with a recipe that is made for that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.metrics import ACCEPTANCE
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.recipe_text import as_yaml, without_pace
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.runners.engines import speculation
from infersweep.runners.loads import ReplayLoad

FOLDER = "acceptance"  # of its runs, where no gate or trend looks
MOST_REQUESTS, MOST_USERS = 256, 16
_OF_THE_SWEEP = ("acceptance", "target", "repeats", "profiling")
_LENGTHS = ("duration", "precision", "requests_per_user", "conversations", "pace", "speed")


@dataclass(frozen=True)
class AcceptanceTable:
    """Acceptance lengths by the number of draft tokens, as a recipe's `acceptance` takes them.

    `lacking` says why any is not there. `run` is the folder of the run that measured them.
    """

    thinking_on: dict[int, float]
    thinking_off: dict[int, float]
    lacking: list[str]
    run: Path

    def as_yaml(self) -> str:
        """The lines to put into a recipe."""
        modes = {"thinking_on": self.thinking_on, "thinking_off": self.thinking_off}
        return as_yaml({"acceptance": {mode: own for mode, own in modes.items() if own}})


def draft_lengths(typed: str | None) -> list[int]:
    """Unlike one of concurrencies, a range has every number in it."""
    lengths: list[int] = []
    for text in typed.strip("[]").split(",") if typed else ():
        ends = re.fullmatch(r" *([1-9]\d?)(?: *(?:\.\.|-) *([1-9]\d?))? *", text)
        if not (ends and (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1))):
            raise refuse(Where("--drafts"), f"`{text}` is no draft length; write it like 3 or 1..8")
        lengths += span
    return sorted(set(lengths))


def write(path: Path, recipe: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(recipe)
    except OSError as error:
        raise refuse(Where(str(path)), f"{error.strerror}; choose another --runs") from error


def recipe_for(drafts: Sequence[Draft], lengths: Sequence[int], modes: Sequence[bool]) -> str:
    """It has a topology for each draft length, which goes by that number."""
    draft = _chosen(drafts)
    is_twin, worker = draft.situation.kind == "eval", draft.launch.workers[-1]
    if not (lengths := lengths or list(filter(None, [speculation.draft_length(worker.args)]))):
        raise refuse(Where("--drafts"), "the recipe has no draft length; name some, like 1,2,3")
    # A twin's recipe is written from a load of its server.
    load = next((d for d in drafts if d.file is draft.file and d.situation.kind != "eval"), None)
    if not (source := load if is_twin else draft):
        raise refuse(draft.file.where("topologies"), "this has only a twin; remove its `kinds`")
    typed = document.parse(without_pace(source), Where(draft.file.source))
    recipe = {key: value for key, value in typed.items() if key not in _OF_THE_SWEEP}
    (topology,) = recipe["topologies"]
    if is_twin:
        recipe["eval"] = {**recipe["eval"], "for_each": "all", "min_score": None}
        recipe["eval"]["tasks"], users = recipe["eval"]["tasks"][:1], MOST_USERS
    else:
        recipe["workloads"], users = _real_prompts(draft, recipe["workloads"])
    pace = {"concurrency": users, "kinds": [draft.situation.kind]}
    recipe["topologies"] = [{**topology, **pace, "name": _name(each)} for each in lengths]
    recipe["overrides"] = [*recipe.get("overrides", ()), *(_drafting(draft, n) for n in lengths)]
    recipe["matrix"] = {"thinking": list(modes or [bool(draft.file.recipe.thinking)])}
    return as_yaml(recipe)


def _chosen(drafts: Sequence[Draft]) -> Draft:
    """The first with real text on a server that speculates. A workload comes before a twin."""
    able = [d for d in drafts if any(speculation.is_on(w.args) for w in d.launch.workers[-1:])]
    if not able:
        fix = "give it vLLM's `speculative-config` or SGLang's `speculative-algorithm`"
        raise refuse(drafts[0].file.where("args"), f"no server of the recipe speculates; {fix}")
    real = (d for d in able if not (d.demand.criteria.random_text or d.demand.parts))
    classed = (d for d in able if d.demand.parts and d.file.recipe.workloads[d.demand.name].file)
    if not (found := sorted((*real, *classed), key=lambda draft: draft.situation.kind)):
        fix = "add a workload with `type: prompts`, or an `eval`"
        raise refuse(able[0].file.where("workloads"), f"acceptance takes real text; {fix}")
    return found[0]


def _real_prompts(draft: Draft, workloads: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Each is sent once. A model that must write past its end repeats itself, which flatters."""
    loads = (part.load for part in draft.demand.parts or [draft.demand])
    known = sum(load.turns for load in loads if isinstance(load, ReplayLoad))
    requests, typed = min(known or MOST_REQUESTS, MOST_REQUESTS), workloads[draft.demand.name]
    own = {key: value for key, value in typed.items() if key not in _LENGTHS}
    own |= {"requests": requests, "start": "together", "body": {**(own.get("body") or {})}}
    own["body"]["ignore_eos"] = False
    if own.get("file"):
        own["warmup_per_user"] = 0
    return {draft.demand.name: own}, min(requests, MOST_USERS)


def _name(drafts: int) -> str:
    return f"{drafts} drafted"


def _drafting(draft: Draft, drafts: int) -> dict[str, Any]:
    """The override for one draft length. It comes last, and so wins."""
    speculating = (each for each in draft.launch.workers if speculation.is_on(each.args))
    roles = {w.role: {"args": speculation.with_draft_length(w.args, drafts)} for w in speculating}
    return {"when": {"topology": _name(drafts)}, "roles": roles}


def require_real(drafts: Sequence[Draft]) -> None:
    for draft in drafts:
        if speculation.pinned_length(draft.launch.workers[-1]):
            message = "the flags pin a synthetic acceptance, so no real one can be measured"
            raise refuse(Where("acceptance"), f"{message}; remove them, since the table sets them")


def table_of(run: RunFolder) -> AcceptanceTable:
    table: dict[bool, dict[int, float]] = {True: {}, False: {}}
    lacking = []
    for row in read_rows(run):
        if row.status == "ok" and (length := row.metrics.get(ACCEPTANCE)):
            table[row.matrix["thinking"]][int(row.topology.split()[0])] = round(length, 2)
        else:
            why = "the workers count no drafts" if row.status == "ok" else row.reason or row.status
            lacking.append(f"{row.topology}: {why}")
    return AcceptanceTable(table[True], table[False], lacking, run.path)
