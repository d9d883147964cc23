"""Reads and checks the trace, or the file of prompts, that a workload names."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.identity import files_digest
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.runners import json_files
from infersweep.runners.clients import trace_formats, traces
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.traces import LOADERS, Excerpt, Extent
from infersweep.runners.loads import Files

# A trace's text is made from token counts, and grows a little when it is tokenized again.
TRACE_DRIFT = 1.05
# The least that `max_context` must leave for the chat template and the marker.
TEMPLATE_TOKENS = 64
# Timestamps may be seconds if, as milliseconds, they lie this close and end this soon.
CLOSE_SECONDS, SOON_SECONDS = 0.005, 100


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """All of a workload that bears on how its file is read."""

    path: Path
    format: str | None
    args: tuple[str, ...]
    stamped: bool
    duration: float | None
    conversations: int | None
    max_context: int | None
    osl: int | None
    max_osl: int | None
    time_unit: str | None = None
    only: str | None = None


@dataclass(frozen=True)
class Trace:
    """`requests` are those of the conversations that were asked for."""

    loader: str
    files: Files
    extent: Extent
    requests: int

    @property
    def notes(self) -> tuple[Note, ...]:
        name, extent = self.files.names[0], self.extent
        left_out = (
            Note(NoteCode.REQUESTS_LEFT_OUT, f"{n} request(s) of {name} {why}, and are left out")
            for why, n in extent.left_out.items()
        )
        unsent = (
            Note(
                NoteCode.FIELD_REPLACED,
                f"`{key}` of {n} request(s) in {name} gives way to the recipe's",
            )
            for key, n in extent.unsent.items()
        )
        return *left_out, *unsent


Reader = Callable[[TraceOptions, Where], Trace]


def read_trace(asked: TraceOptions, where: Where) -> Trace:
    path = asked.path
    if not path.exists():
        raise refuse(where, f"there is no {path}; give a path relative to this file")
    members = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not members or (path.is_dir() and asked.format not in (None, "weka")):
        format = asked.format or "weka"
        raise refuse(
            where, f"{path} is no {format} trace; name a file, or a folder of WEKA *.json files"
        )
    try:
        return _read(asked, asked.format or trace_formats.detect(path), members)
    except traces.BadTrace as error:
        raise refuse(Where(str(error.file), error.line), str(error)) from error
    except OSError as error:
        raise refuse(where, f"{error.filename}: {error.strerror}; make it readable") from error


def _read(asked: TraceOptions, format: str, members: list[Path]) -> Trace:
    path, loader = asked.path, LOADERS[format]
    block, excerpt = aiperf.block_size(asked.args, loader), _excerpt(asked, format)
    if excerpt:
        extent = played = traces.extent(path, excerpt, block)
    else:
        extent = played = traces.measure(format, members, asked.max_context, block)
        if asked.conversations and format != "weka":
            played = traces.extent(path, Excerpt(format, asked.conversations), block)
    if extent.is_reworded and not excerpt:
        excerpt = Excerpt(format)
    if asked.stamped and format == "mooncake" and not asked.time_unit and _may_be_seconds(extent):
        said = (
            f"as milliseconds, its timestamps put {extent.requests} requests in {extent.span:.2g} s"
        )
        raise traces.BadTrace(path, 1, f"{said}; set the workload's `time_unit` to `s` or `ms`")
    if asked.stamped and extent.unstamped:
        fix = "give each conversation's first request one, or remove `pace` and `speed`"
        raise traces.BadTrace(path, extent.unstamped, f"this request has no timestamp; {fix}")
    names = tuple(dict.fromkeys(str(p.relative_to(path.parent)) for p in (path, *members)))
    files = Files(str(path.parent), names, "", names[-len(members) :], excerpt)
    digest = files_digest(path.parent, names, files.parsed, files.plain)
    return Trace(loader, replace(files, digest=digest), extent, played.requests)


def _may_be_seconds(extent: Extent) -> bool:
    is_dense = extent.span < min(SOON_SECONDS, CLOSE_SECONDS * extent.moments)
    return extent.moments > 1 and is_dense and not extent.is_dated


def _excerpt(asked: TraceOptions, format: str) -> Excerpt | None:
    """None where aiperf is given the whole trace, and itself decides where to stop."""
    if format in ("weka", "mooncake") and not (asked.stamped and format == "mooncake"):
        return Excerpt(format) if format == "mooncake" and json_files.is_list(asked.path) else None
    if format == "prompts":
        return Excerpt(format, osl=asked.osl, only=asked.only)
    whole = Excerpt(format, in_seconds=format == "mooncake" and asked.time_unit == "s")
    until = longest = None
    if asked.stamped and asked.duration:
        until = traces.start_of(asked.path, whole) + asked.duration
    if asked.max_context:
        longest = max(1, int((asked.max_context - TEMPLATE_TOKENS) / TRACE_DRIFT))
    return Excerpt(
        format, asked.conversations, until, longest, None, asked.max_osl, whole.in_seconds
    )
