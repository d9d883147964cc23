"""Turns earlier results into hints for a search's curves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from infersweep.orchestrator.history.entries import Entry, Setting, Source
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.ranking import median_of
from infersweep.orchestrator.model.search import Curve, Hint, Search

# For each server of a setting, its entries.
Servers = dict[Source, list[Entry]]


def hinted(
    search: Search, sources: Sequence[Source], entries: Sequence[Entry]
) -> tuple[Search, list[Setting]]:
    """`sources` has one for each curve. The settings are those from which the hints were taken.

    All hints for one question are from one setting, so that they are off alike.
    """
    settings: dict[Setting, Servers] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        settings[entry.source.setting][entry.source].append(entry)
    questions, curves, used = defaultdict(list), list(search.curves), []
    for number, curve in enumerate(curves):
        questions[curve.question].append(number)
    kept = (THROUGHPUT, INTERACTIVITY, *(target.metric for target in search.targets))
    for numbers in questions.values():
        wanted, offers = sources[numbers[0]].setting, {}
        for setting in (setting for setting in settings if _has_the_load(setting, wanted)):
            hints = {n: _hints(curves[n], sources[n], settings[setting], kept) for n in numbers}
            if covered := sum(map(bool, hints.values())):
                offers[setting] = (*_likeness(setting, wanted), covered), hints
        if offers:
            used.append(max(offers, key=lambda setting: offers[setting][0]))
            for number, own in offers[used[-1]][1].items():
                curves[number] = replace(curves[number], hints=own)
    return replace(search, curves=tuple(curves)), used


def _has_the_load(setting: Setting, wanted: Setting) -> bool:
    if wanted.lengths:
        return setting.lengths == wanted.lengths
    return not setting.lengths and setting.workload == wanted.workload


def _likeness(setting: Setting, wanted: Setting) -> list[bool]:
    """The most telling first."""
    names = ("simulated", "model", "hardware", "framework", "precision", "workload", "staggered")
    return [str(getattr(setting, n)).lower() == str(getattr(wanted, n)).lower() for n in names]


def _hints(curve: Curve, wanted: Source, servers: Servers, kept: Sequence[str]) -> tuple[Hint, ...]:
    """From the most similar server of the same size. Of each pace, the last day counts."""

    def likeness(source: Source) -> list[bool]:
        return [getattr(source, n) == getattr(wanted, n) for n in ("name", "speculation", "sizes")]

    closest = max(
        (source for source in servers if source.size == wanted.size), key=likeness, default=None
    )
    paces = defaultdict(list)
    for entry in servers[closest] if closest else ():
        if entry.pace.kind == curve.kind:
            paces[entry.pace.level].append(entry)
    found = []
    for level, own in sorted(paces.items()):
        last = max(entry.date for entry in own)
        metrics = median_of([entry.metrics for entry in own if entry.date == last])
        found.append(Hint(level, {name: metrics[name] for name in kept if name in metrics}))
    return tuple(hint for hint in found if hint.metrics)
