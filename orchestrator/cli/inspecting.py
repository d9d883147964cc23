"""Commands that read a run."""

import codecs
import json
import sys
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from infersweep.orchestrator.cli import tables
from infersweep.orchestrator.cli.watching import print_verdict
from infersweep.orchestrator.control.run import priced_rows
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.reporting import columns, exports, searches
from infersweep.orchestrator.runs import logs as log_files
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.ranking import targets_of
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.orchestrator.runs.state import read_states

FOLLOW_SECONDS = 0.5


def results(
    path: Path,
    format: str,
    wanted: Sequence[str] = (),
    order: Sequence[str] = (),
    prices: Sequence[str] = (),
) -> None:
    run = RunFolder.open(path)
    rows = columns.ordered(priced_rows(run, prices), order)
    chosen, targets = columns.named(rows, wanted), targets_of(run.manifest.jobs)
    if format == "json":
        picked = [{column.heading: column.value(row) for column in chosen} for row in rows]
        print(json.dumps(picked if chosen else exports.as_dicts(rows), indent=1))
    elif format == "inferencex":
        if chosen:
            raise refuse(Where("--columns"), "InferenceX's format has its own; choose another")
        print(json.dumps(exports.as_inferencex(run.manifest, rows), indent=1))
    elif format == "csv":
        print(exports.as_csv(rows, chosen), end="")
    elif format == "markdown":
        print(exports.as_markdown(rows, chain(*targets.values()), chosen), end="")
    elif chosen:
        out = tables.console()
        out.print(tables.chosen_table(rows, chosen), "")
        tables.print_remarks(rows, out)
    else:
        tables.print_results(rows, tables.console(), targets)
        tables.print_traces(rows, run.path)
        states = read_states(run)
        for line in searches.lines(run, states):
            print(log_files.one_line(line))
        print_verdict(run, states)


def logs(path: Path, job: str, process: str, tail: int, follow: bool) -> None:
    run = RunFolder.open(path)
    jobs = [
        each.id
        for each in (state.job for state in read_states(run))
        if each.id.startswith(job) or any(point.id.startswith(job) for point in each.points)
    ]
    if not jobs:
        known = [each.id for each in run.manifest.jobs]
        raise refuse(Where(str(path)), f"has no job or point `{job}`; {suggest(job, known)}")
    printer = _LogPrinter(run, tail)
    while True:
        states = [state for state in current_states(run) if state.job.id in jobs]
        files = [f for s in states for a in s.attempts for f in sorted(a.folder.logs.glob("*.log"))]
        chosen = [file for file in files if file.stem.startswith(process)]
        if files and not chosen and not follow:
            hint = suggest(process, {file.stem for file in files})
            raise refuse(Where("--process"), f"there is no log `{process}`; {hint}")
        printer.print_new(chosen)
        live = any(state.live for state in states)
        more = live or (is_supervised(run) and not all(state.settled for state in states))
        if not (follow and more):
            return
        time.sleep(FOLLOW_SECONDS)


class _LogPrinter:
    def __init__(self, run: RunFolder, tail: int) -> None:
        self._run, self._tail = run, tail
        self._offsets: dict[Path, int] = {}
        self._last: Path | None = None
        self._secrets = Secrets.of(run.manifest.cluster, run.manifest.jobs)

    def print_new(self, files: Sequence[Path]) -> None:
        for file in files:
            if file not in self._offsets and self._tail:
                self._offsets[file] = file.stat().st_size
                self._write(file, "".join(f"{line}\n" for line in log_files.tail(file, self._tail)))
            with file.open("rb") as stream:
                stream.seek(self._offsets.get(file, 0))
                for text in codecs.iterdecode(
                    iter(lambda: stream.read(2**16), b""), "utf-8", "replace"
                ):
                    self._write(file, log_files.printable(text.replace("\r", "\n")))
                self._offsets[file] = stream.tell()

    def _write(self, file: Path, text: str) -> None:
        if text and file != self._last:
            self._last = file
            print(f"==> {file.relative_to(self._run.path)} <==")
        sys.stdout.write(self._secrets.mask(text))
        sys.stdout.flush()
