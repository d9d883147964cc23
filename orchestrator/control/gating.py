"""Sets up the gate of a run that has a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.orchestrator.history import gate
from infersweep.orchestrator.history.comparison import OTHER_START
from infersweep.orchestrator.history.expected import Expected
from infersweep.orchestrator.history.nights import lineage
from infersweep.orchestrator.history.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import JobState


@dataclass(frozen=True)
class Baseline:
    samples: Sequence[Sample]
    expected: Expected

    def freeze_in(self, run: RunFolder) -> None:
        storage.write(run.expected, self.expected)
        bare = [replace(each, commands=()) for each in self.samples]
        storage.write(run.baseline, bare, list[Sample])


def baseline_for(sweep: Sweep, path: Path, nightly: bool) -> Baseline:
    """A nightly is held to the nights before its baseline too. Another run learns only their noise.

    A nightly that has no point in common is run all the same, so that it can be accepted.
    """
    samples, good = load_samples(path), _good_nights(path) if path.is_dir() else []
    if nightly:
        from infersweep.orchestrator.history.levels import expect  # numpy is slow to import.

        expected = expect(good)
    else:
        expected = replace(gate.noise_in(good, samples), coverage="some")
    if sweep.only_changes:
        expected = replace(expected, coverage="any")
    elif not nightly:
        dry_run = gate.compare(samples, planned_samples(sweep), expected=expected)
        if dry_run.lost:
            fix = OTHER_START if dry_run.other_start else "name another"
            raise refuse(Where(str(path)), f"has no ok point in common with this sweep; {fix}")
    return Baseline(samples, replace(expected, confirmed=True))


def planned_samples(sweep: Sweep) -> list[Sample]:
    run = RunFolder.imagined(Path(), sweep.cluster, sweep.jobs)
    return run_samples(run, [JobState(job, {}) for job in sweep.jobs])


def _good_nights(baseline: Path) -> list[Summary]:
    return list(lineage(baseline))[::-1]
