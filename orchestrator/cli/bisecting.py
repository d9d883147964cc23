"""`bisect`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import typer

from infersweep.orchestrator.cli import EXIT_FAILED, EXIT_INTERRUPTED, progress, running
from infersweep.orchestrator.cli.comparing import listed
from infersweep.orchestrator.control.bisection import Bisection
from infersweep.orchestrator.control.supervision.session import supervising
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import Sweep, plan_sweep
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import one_line

PROBES = "bisect"


def bisect(
    options: SweepOptions,
    key: str,
    given: Sequence[str],
    runs: Path,
    *,
    check: bool,
    confirm: bool,
    as_json: bool,
) -> int:
    values = listed(given)
    if len(values) < 2 or len(set(values)) < len(values):
        raise refuse(Where("--values"), "give two or more, the oldest first and none twice")
    settings = [*(options.settings or ()), "search=none"]
    sweeps = [plan_sweep(replace(options, settings=[*settings, f"{key}={x}"])) for x in values]
    if len({tuple(p.id for job in each.jobs for p in job.points) for each in sweeps}) == 1:
        message = f"`{key}` changes no point; name it where it is set, like topologies.0.{key}"
        raise refuse(Where("--key"), message)

    def measure(sweep: Sweep) -> Path:
        run = running.create(sweep, runs / PROBES, check=check)
        if not isinstance(run, RunFolder):
            raise typer.Exit(run or EXIT_FAILED)
        with supervising(run) as supervisor:
            running.drive(supervisor)
        if run.was_interrupted:
            raise typer.Exit(EXIT_INTERRUPTED)
        return run.path

    bisection = Bisection(values, sweeps, measure, progress.say, confirm)
    try:
        bounds = bisection.run(runs)
    finally:
        for probe in () if as_json else bisection.probes:
            print(one_line(f"{probe.value}: {probe.verdict} ({probe.figure})"))
    suspects = values[bounds.good + 1 : bounds.bad + 1]
    first = suspects[0] if len(suspects) == 1 and bounds.bad < len(values) else None
    if as_json:
        found = {"key": key, "first_bad": first, "suspects": suspects}
        found["last_good"] = values[bounds.good] if bounds.good >= 0 else None
        print(json.dumps({**found, "probes": list(map(asdict, bisection.probes))}, indent=1))
    else:
        print(one_line(_answer(key, first, suspects, bounds.good < 0)))
    return 0 if first else EXIT_FAILED


def _answer(key: str, first: str | None, suspects: Sequence[str], none_is_good: bool) -> str:
    if first:
        earlier = "; none is good, so the cause is older, or lies in another key" * none_is_good
        return f"the first bad {key} is {first}{earlier}"
    if suspects:
        return f"some values could not be measured, so it may be any of {', '.join(suspects)}"
    return f"no value of {key} shows the loss"
