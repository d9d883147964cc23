"""The logs of a run's monitors, servers and clients, as they grow."""

import codecs
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.runs import logs as log_files
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.orchestrator.runs.state import read_states

FOLLOW_SECONDS = 0.5


def read_logs(run: RunFolder, job: str, process: str, tail: int, follow: bool) -> Iterator[str]:
    jobs = [
        each.id
        for each in (state.job for state in read_states(run))
        if each.id.startswith(job) or any(point.id.startswith(job) for point in each.points)
    ]
    if not jobs:
        known = [each.id for each in run.plan_now().jobs]
        raise refuse(Where(str(run.path)), f"has no job or point `{job}`; {suggest(job, known)}")
    reader = _LogFile(run, tail)
    while True:
        states = [state for state in current_states(run) if state.job.id in jobs]
        files = [f for s in states for a in s.attempts for f in sorted(a.folder.logs.glob("*.log"))]
        chosen = [file for file in files if file.stem.startswith(process)]
        if files and not chosen and not follow:
            hint = suggest(process, {file.stem for file in files})
            raise refuse(Where("--process"), f"there is no log `{process}`; {hint}")
        yield from reader.new_text(chosen)
        live = any(state.live for state in states)
        more = live or (is_supervised(run) and not all(state.settled for state in states))
        if not (follow and more):
            return
        time.sleep(FOLLOW_SECONDS)


class _LogFile:
    def __init__(self, run: RunFolder, tail: int) -> None:
        self._run, self._tail = run, tail
        self._offsets: dict[Path, int] = {}
        self._last: Path | None = None
        self._secrets = Secrets.of(run.manifest.cluster, run.manifest.jobs)

    def new_text(self, files: Sequence[Path]) -> Iterator[str]:
        for file in files:
            if file not in self._offsets and self._tail:
                self._offsets[file] = file.stat().st_size
                yield from self._pieces(
                    file, "".join(f"{line}\n" for line in log_files.tail(file, self._tail))
                )
            with file.open("rb") as stream:
                stream.seek(self._offsets.get(file, 0))
                for text in codecs.iterdecode(
                    iter(lambda: stream.read(2**16), b""), "utf-8", "replace"
                ):
                    yield from self._pieces(file, log_files.printable(text.replace("\r", "\n")))
                self._offsets[file] = stream.tell()

    def _pieces(self, file: Path, text: str) -> Iterator[str]:
        if text and file != self._last:
            self._last = file
            yield f"==> {file.relative_to(self._run.path)} <==\n"
        yield self._secrets.mask(text)
