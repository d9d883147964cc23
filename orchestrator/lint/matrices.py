"""Rules for a matrix, and for a list that was meant to be one."""

import re
from collections.abc import Sequence
from typing import Any

from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.planning.layers import merged
from infersweep.orchestrator.recipe.cells import Choice, spelled
from infersweep.orchestrator.recipe.topologies import Layer
from infersweep.runners.launch import Role

# Flags that take several numbers say so by their ends. `max-num-seqs` is one number of them.
_SEVERAL = re.compile(r"(sizes|-bs(-\w+)?|ids|ports|ranks|buckets|lens|gpus|devices|nodes?|list)$")
_SETTINGS = ("args", "env")
# Keys that a topology, a role or an override may set again.
_LAYERED = ("tp", "pp", "dp", "gpus", "placement", "dp_launch", "replicas")


def list_for_one(subject: Subject) -> Found:
    """A server of one's own may take anything."""
    for worker in subject.workers if subject.recipe.engine != "command" else ():
        for flag, value in worker.args.items():
            numbers = isinstance(value, list) and all(isinstance(x, int | float) for x in value)
            if numbers and len(value) > 1 and not _takes_several(flag):
                yield subject.where(worker.role, flag), f"`{flag}` is given {len(value)} numbers"


def _takes_several(flag: str) -> bool:
    return "." in flag or flag.startswith("bucket-") or bool(_SEVERAL.search(flag))


def overridden(subject: Subject) -> Found:
    situation, cell = subject.situation, subject.file.cell
    roles = [role for role, _ in situation.topology.shape.workers]
    for choice in cell.choices if cell and situation.kind == "benchmark" else ():
        meant = [role for role in roles if role in choice.place[:2]] or roles
        if not any(_reaches(choice, subject, role) for role in meant):
            said = f"`{choice.key}` is set again for {situation.topology.label}, over the matrix"
            yield subject.where(meant[0], choice.place[-1], default=choice.where), said


def _reaches(choice: Choice, subject: Subject, role: Role) -> bool:
    """Whether the last layer that sets the key has the matrix's value."""
    situation, (head, *rest) = subject.situation, choice.place
    layers: Sequence[Layer] = situation.worker_layers(role)
    if head in ("engine", "image"):
        return choice.value is None or _word(getattr(subject.recipe, head)) == _word(choice.value)
    if head == "router":
        layers, steps = situation.router_layers(), rest
    else:
        steps = rest[1:] if head == "roles" else rest if head == role else [head, *rest]
    if not steps or steps[0] not in (*_SETTINGS, *_LAYERED):
        return True
    if steps[0] in _LAYERED:
        given = (getattr(layer, steps[0], None) for layer in reversed(layers))
        value = next((each for each in given if each is not None), None)
        return choice.value is None or str(value) == str(choice.value).lower()
    value = merged(getattr(layer, steps[0]) for layer in layers)
    for step in [dotted] if (dotted := ".".join(steps[1:])) in value else steps[1:]:
        value = value.get(step) if isinstance(value, dict) else None
    # A mapping is merged, and a switch has several spellings.
    return isinstance(value, dict) or _word(value) == _word(choice.value)


def _word(value: Any) -> str:
    text = spelled(value).strip('"').lower()
    return {"on": "true", "off": "false"}.get(text, text)
