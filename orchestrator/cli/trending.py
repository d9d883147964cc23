"""`trend`."""

import gc
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli import progress
from infersweep.orchestrator.cli.reporting import writing
from infersweep.orchestrator.history.nights import load_nights
from infersweep.orchestrator.history.regression.trend import Turn, lines_of, turns_of
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.metrics import METRICS
from infersweep.orchestrator.runs.logs import one_line


def trend(paths: Sequence[Path], wanted: Sequence[str], as_json: bool, out: Path | None) -> None:
    gc.disable()  # All that is read is needed until the process ends.
    metrics = [name.strip() for option in wanted for name in option.split(",")]
    nights = load_nights(paths, metrics)
    _check(nights, metrics)
    lines = list(lines_of(nights, metrics))
    turns, notes = turns_of(lines), []
    if young := {x.curve for x in lines} - {x.curve for x in lines if len(x.dates) > 1}:
        notes.append(f"{len(young)} curve(s) have one night only, and so no trend")
    if out:
        from infersweep.orchestrator.reporting.trend_chart import write_chart

        with writing(out):
            write_chart(out, lines)
        progress.say(f"chart: {out}")
    if as_json:
        print(json.dumps({"changes": list(map(asdict, turns)), "notes": notes}, indent=1))
        return
    tally = f"{len(turns)} change(s) in {len({x.curve for x in lines})} curve(s)"
    for line in (*_described(turns), *notes, f"{tally} over {len(nights)} night(s)"):
        print(line)


def _check(nights: Sequence[Summary], metrics: Sequence[str]) -> None:
    for night in nights:
        if not re.fullmatch(r"\d{4}-\d\d-\d\d", night.date):
            found = f"the `date` {night.date}" if night.date else "no `date`"
            raise refuse(Where(night.run), f"a row has {found}; give each one, like 2026-06-14")
    known = {name for night in nights for name in night.metrics if METRICS.get(name)}
    known = {name for name in known if METRICS[name].better}
    for name in (name for name in metrics if name not in known):
        raise refuse(Where("--metric"), f"these nights have no `{name}`; {suggest(name, known)}")


def _described(turns: Sequence[Turn]) -> Iterator[str]:
    """The metrics that one curve changed in on one night share a heading."""
    together: dict[tuple[str, ...], list[Turn]] = {}
    for turn in turns:
        together.setdefault((turn.date, turn.run, turn.curve), []).append(turn)
    for (date, run, curve), own in together.items():
        yield one_line(f"{date} ({run}): {curve}")
        for turn in own:
            span = f" until {turn.until}" if turn.kind == "drift" else ""
            alone = f", only at {turn.pace}" if turn.pace else ""
            size = f"{turn.change:+.1%} ({'worse' if turn.worse else 'better'})"
            yield f"  {turn.kind}{span}: {turn.metric} {size}{alone}"
        changed = dict.fromkeys(f"changed {line}" for turn in own for line in turn.changed)
        reasons = dict.fromkeys(f"accepted: {turn.accepted}" for turn in own if turn.accepted)
        yield from (f"  {one_line(line)}" for line in (*changed, *reasons))
