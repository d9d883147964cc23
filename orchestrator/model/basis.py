"""What decides a job's numbers, and can change while its recipe does not.

A job writes it down as it starts. The run's other jobs must find the same, and so must `--reuse`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from infersweep.runners import marks


@dataclass(frozen=True)
class Basis:
    """Each mark is by the name of its thing, as a message gives it.

    The `firm` ones are alike on every node. The `loose` ones may differ and mean nothing, so they
    only keep a result from being reused. `outputs` are files that the job turned out to write, and
    `gpus` has the kind that it got, by what it asked for.
    """

    firm: Mapping[str, str] = field(default_factory=dict)
    loose: Mapping[str, str] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    gpus: Mapping[str, str] = field(default_factory=dict)

    def against_reuse(self, now: "Basis") -> str | None:
        """Why a result with this basis may not hold `now`."""
        if unknown := (*now.unknown, *self.unknown):
            return f"{unknown[0]} cannot be checked"
        for old, new in ((self.firm, now.firm), (self.loose, now.loose)):
            for name in sorted({*old, *new} - set(self.outputs)):
                if old.get(name) != new.get(name):
                    return f"{name} has changed" if name in new else f"{name} is not to be seen"
        return None

    def less_what_moved(self, ready: "Basis") -> "Basis":
        """What has changed by the time that the server is `ready` is the work of its set-up."""
        moved = [name for name, mark in self.firm.items() if ready.firm.get(name) != mark]
        firm = {name: mark for name, mark in self.firm.items() if name not in moved}
        return replace(self, firm=firm, unknown=(*self.unknown, *moved))

    def with_outputs(self, end: "Basis") -> "Basis":
        """Those that were made, or have grown, by the job's `end`."""
        grown = (
            name
            for name, mark in end.loose.items()
            if name.startswith("/") and marks.size_in(mark) > marks.size_in(self.loose.get(name))
        )
        return replace(self, outputs=tuple(grown))


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    return next((name for name, mark in one.items() if other.get(name, mark) != mark), None)
