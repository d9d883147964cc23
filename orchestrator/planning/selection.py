"""Which of a recipe's points a command is about. Filters change no point's id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.recipe.topologies import KINDS, Bounds, Topology, bounds
from infersweep.runners.pace import Pace

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    """`concurrency` or `request_rate` replaces each topology's. An empty filter keeps all."""

    concurrency: tuple[int, ...] = ()
    shapes: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    only_concurrency: Bounds | None = None
    kinds: tuple[str, ...] = ()
    isolate: bool = False
    request_rate: tuple[float, ...] = ()

    def paces(self, topology: Topology) -> list[Pace]:
        if self.request_rate:
            own: dict[str, object] = {"concurrency": (), "request_rate": self.request_rate}
        elif self.concurrency and topology.max_concurrency:
            own = {"max_concurrency": self.concurrency}
        else:
            own = {"concurrency": self.concurrency, "request_rate": ()} if self.concurrency else {}
        return (topology.model_copy(update=own) if own else topology).paces()

    def admits(self, shape: str, workload: str, concurrency: int | None, kind: str) -> bool:
        return (
            (not self.shapes or shape in self.shapes)
            and (not self.workloads or workload in self.workloads)
            and (not self.only_concurrency or self.only_concurrency.holds(concurrency))
            and (not self.kinds or kind in self.kinds)
        )


def parse_selection(
    *,
    concurrency: str | None = None,
    shapes: Sequence[str] = (),
    workloads: Sequence[str] = (),
    only_concurrency: str | None = None,
    kinds: Sequence[str] = (),
    isolate: bool = False,
    request_rate: str | None = None,
) -> Selection:
    """Reads the filters as the command line spells them."""
    only = None
    if concurrency is not None and request_rate is not None:
        raise refuse(Where("--request-rate"), "is in place of --concurrency; keep one")
    if only_concurrency is not None:
        only = Bounds.model_validate(_option("--only-concurrency", bounds, only_concurrency))
    chosen = tuple(_option("--kind", _kind, kind) for kind in kinds)
    if len(set(chosen)) > 1:
        raise refuse(Where("--kind"), "twins only and no twins exclude each other; keep one")
    return Selection(
        () if concurrency is None else _option("--concurrency", values.concurrencies, concurrency),
        tuple(str(_option("--shape", values.shape, shape)) for shape in _split(shapes)),
        _split(workloads),
        only,
        chosen,
        isolate,
        () if request_rate is None else _option("--request-rate", values.rates, request_rate),
    )


def _split(options: Sequence[str]) -> tuple[str, ...]:
    return tuple(part.strip() for option in options for part in option.split(","))


def _kind(text: str) -> str:
    if text.lower() not in KINDS:
        raise ValueError(f"`{text}` is not a kind; {suggest(text, KINDS)}")
    return text.lower()


def _option(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise refuse(Where(name), str(error)) from error
