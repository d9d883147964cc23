"""A tuning in words: what it may change, what it tries, and what it has come to."""

from collections.abc import Iterator

from infersweep.orchestrator.model.search import Search
from infersweep.orchestrator.model.tuning import REASONS, Kept, Tuning
from infersweep.orchestrator.runs.logs import count
from infersweep.orchestrator.runs.records import Addition


def scope_of(search: Search) -> str:
    knobs = [knob for curve in search.curves for knob in curve.knobs]
    free = list(dict.fromkeys(knob.key for knob in knobs if knob.values))
    held = list(dict.fromkeys(knob.key for knob in knobs if knob.key not in free))
    said = f"the tuning of {search.recipe} may change {', '.join(free) or 'nothing'}"
    return said + (f"; the recipe decides {', '.join(held)}" if held else "")


def announcement(addition: Addition) -> str:
    variant = addition.variant
    changes = ", ".join(map(": ".join, variant.setup.tweaks))
    if addition.refusal:
        return f"not trying {changes}, since {addition.refusal}"
    return f"trying {changes}. {variant.evidence or REASONS[variant.purpose]}"


def lines_of(tuning: Tuning) -> Iterator[str]:
    yield headline(tuning)
    for kept in tuning.kept:
        yield f"- {kept.change} {worth_of(kept)}. {kept.evidence}"
    yield from tuning.remarks


def headline(tuning: Tuning) -> str:
    said = f"the tuning for {tuning.workload} took {count(tuning.starts, 'server start')}"
    if not tuning.after:
        return f"{said}, and found no server that meets the target"
    if not tuning.kept:
        return f"{said}, and keeps no change: none was shown to gain"
    said += f", and keeps {count(len(tuning.kept), 'change')}: {tuning.after:,.1f} tok/s/GPU"
    if not tuning.before:
        return f"{said}, where the recipe as it is written has no answer"
    gain = tuning.after / tuning.before - 1
    return (
        f"{said}, which is {gain:.1%} more than the {tuning.before:,.1f} of the recipe as written"
    )


def worth_of(kept: Kept) -> str:
    if kept.is_needed:
        return "is needed, since the server had no answer without it"
    if kept.gain is None:
        return "may do nothing, since the server was not measured without it"
    return f"gives {kept.gain:.1%} (± {kept.margin:.1%})"
