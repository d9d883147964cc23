"""The conversations of a trace as a cache sees them: the blocks of each prompt, and the pauses."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.runners.clients import traces
from infersweep.runners.clients.aiperf.command import block_size
from infersweep.runners.clients.traces import Excerpt
from infersweep.runners.loads import ReplayLoad

# Only the start of a large trace is read.
MOST_BLOCKS, MOST_REQUESTS = 1_000_000, 20_000
WEKA_BLOCK = 64


@dataclass(frozen=True)
class Request:
    """Its prompt has `read` tokens, and begins with `blocks`: each a name and a number of tokens.

    It is sent `pause` seconds after the answer before it.
    """

    blocks: Sequence[tuple[Hashable, int]]
    read: int
    written: int
    pause: float


def conversations_of(load: ReplayLoad) -> list[list[Request]]:
    """Empty where the trace has text of its own, whose tokens are not known."""
    if not (files := load.files):
        return []
    found: dict[Hashable, list[Request]] = defaultdict(list)
    blocks = 0
    requests: Iterator[tuple[Hashable, Request | None]]
    if load.source == "weka":
        requests = _weka([Path(files.root, name) for name in files.parsed], load)
    else:
        requests = _lines(
            Path(files.root, files.names[0]), files.excerpt or Excerpt(load.source), load
        )
    for count, (name, request) in enumerate(requests):
        if not request:
            return []
        is_enough = (
            blocks > MOST_BLOCKS or count > MOST_REQUESTS or len(found) == load.conversations
        )
        if is_enough and name not in found:
            if load.source == "weka":  # No later file has a turn of an earlier one.
                break
            continue
        blocks += len(request.blocks)
        written = min(request.written, load.max_osl or request.written)
        found[name].append(replace(request, written=written, pause=request.pause * load.think_time))
    return list(found.values())


def _lines(
    file: Path, excerpt: Excerpt, load: ReplayLoad
) -> Iterator[tuple[Hashable, Request | None]]:
    size, histories = block_size(load.args, load.source), dict[Hashable, Request]()
    for turn, history in traces.turns_played(file, excerpt):
        name, own = turn.session or turn.line, ("turn", turn.line)
        scope = name if load.cache_bust == "conversation" else None
        blocks: list[tuple[Hashable, int]]
        if history:
            last = histories[name]
            blocks = [*last.blocks, (own, history + turn.read - sum(n for _, n in last.blocks))]
        else:
            blocks = [((scope, each), size) for each in turn.blocks[: turn.read // size]]
            blocks.append((own, turn.read - size * len(blocks)))
        pause = _seconds(turn.record, "delay") / 1000
        request = Request(blocks, history + turn.read, turn.written, pause)
        if turn.session:
            histories[name] = request
        yield name, None if turn.literal else request


def _weka(files: Sequence[Path], load: ReplayLoad) -> Iterator[tuple[Hashable, Request]]:
    """No two files share a block. A subagent's requests are taken as turns of its parent."""
    for file in files:
        trace = traces.weka_document(file)
        size, ended = int(_seconds(trace, "block_size")) or WEKA_BLOCK, None
        requests = list(traces.weka_requests(trace, file))
        if load.max_context and any(read + out > load.max_context for _, read, out in requests):
            continue
        for request, read, written in requests:
            ids = request.get("hash_ids")
            names = ids[: read // size] if isinstance(ids, list) else ()
            pause = 0 if ended is None else max(0, _seconds(request, "t") - ended)
            ended = _seconds(request, "t") + _seconds(request, "api_time")
            yield file, Request([((file.name, str(x)), size) for x in names], read, written, pause)


def _seconds(record: Mapping[str, Any], key: str) -> float:
    return value if isinstance(value := record.get(key), int | float) and 0 < value < 1e12 else 0
