"""Changes one key of a recipe's document, as `--set` and a matrix do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.document import Items, Table, Text, merge
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.inputs.objects import document_of
from infersweep.orchestrator.recipe.settings import FLAG_KEYS, normalise
from infersweep.runners.flags import flag_name

# Sections that a lone value may stand for, which must be spelled out before they can merge.
_SHORTHANDS = {"model": "id", "router": "type", "search": "for"}

# `key=value`, or a key and a Python value.
Setting = str | tuple[str, Any]


@dataclass(frozen=True)
class KeyChange:
    key: str
    value: Any
    where: Where


def read_setting(setting: Setting, option: str = "set") -> KeyChange:
    """The value of a `matrix` is a list, which is typed without its brackets."""
    typed, listed = isinstance(setting, str), option == "matrix"
    path, equals, text = (
        setting.partition("=") if isinstance(setting, str) else (setting[0], "=", "")
    )
    where = Where(f"--{option} {path}" if typed else f"{option}[{path!r}]")
    steps = path.strip().split(".")
    if not equals or not all(steps) or len(steps) > document.MAX_DEPTH:
        example = "args.max-num-seqs=64" + ",256" * listed
        raise refuse(where, f"expected key=value; write it like {example}")
    if steps[0] == "extends":
        raise refuse(where, "`extends` cannot be set from here; write it in a file")
    if not typed:
        value = document_of(setting[1], where.file)
    elif listed and not text.lstrip().startswith("["):
        value = Text(text, where)
    elif not listed and steps[-2:-1] in (["env"], ["client_env"]) and text != "null":
        value = Text(text, where, quoted=True)
    else:
        value = document.parse(text, where)
    return KeyChange(path.strip(), value, where)


def changed(root: Table, steps: Sequence[str], value: Any, where: Where) -> Table:
    layer = normalise(_patch(root, list(steps), value, where))
    return cast(Table, merge(root, spelled_out(layer)))


def spelled_out(table: Table) -> Table:
    for section, key in _SHORTHANDS.items():
        if isinstance(value := table.get(section), Text):
            table[section] = Table(value.where, [(Text(key, value.where), value)])
    return table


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
