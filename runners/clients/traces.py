"""Checks a trace before a GPU is held for it, and finds its lengths and what it shares."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.clients import prompt_files, trace_formats
from infersweep.runners.clients.trace_formats import COLUMNS, Turn, is_date

BadTrace = json_files.BadJson
MOONCAKE_BLOCK, BAILIAN_BLOCK = 512, 16
# The loader of aiperf's that takes each format, once it is in its plain form.
LOADERS = {
    **{"weka": "weka", "bailian": "bailian"},
    **dict.fromkeys(("mooncake", "sharegpt", "prompts"), "mooncake"),
    **dict.fromkeys(COLUMNS, "burst_gpt"),
}
READERS = {**trace_formats.READERS, "prompts": prompt_files.read}
# The class of the prompts that name none, where others do.
OTHER_CLASS = "other"
_BURSTGPT_ROW = "{timestamp:.6f},{input_length},{output_length}\n"


@dataclass(frozen=True)
class Excerpt:
    """The part of a file that a load plays: the first `conversations`, up to the time `until`.

    A conversation ends before a request of over `longest` tokens. Answers are capped at `max_osl`,
    and a prompt with no length gets `osl`. A Mooncake trace may have its timestamps `in_seconds`.
    Of a file of prompts, it may be `only` one class.
    """

    format: str
    conversations: int | None = None
    until: float | None = None
    longest: int | None = None
    osl: int | None = None
    max_osl: int | None = None
    in_seconds: bool = False
    only: str | None = None


@dataclass
class Variety:
    """How requests with text of their own differ, and the most room that one's `media` need.

    `classes` counts them by name, and `models` has the first line that names each. `lengths` are
    those of their answers, with 0 for no limit. Some answers may `end_by_themselves`.
    """

    classes: Counter[str | None] = field(default_factory=Counter)
    models: dict[str, int] = field(default_factory=dict)
    lengths: set[int] = field(default_factory=set)
    end_by_themselves: bool = False
    media: int = 0

    def add(self, turn: Turn) -> None:
        self.classes[turn.load_class] += 1
        if "model" in turn.record and not turn.unsent:
            self.models.setdefault(turn.record["model"], turn.line)
        self.lengths.add(turn.written)
        self.end_by_themselves |= prompt_files.ends_by_itself(turn.record.get("extra") or {})
        self.media = max(self.media, turn.media)


@dataclass(frozen=True)
class Extent:
    """How many conversations there are, and the longest input, output and sum of both.

    `verbatim` is a line with a whole request body, which aiperf cannot add anything to, and
    `unstamped` one that opens a conversation at no known time. `span` is in seconds. With text of
    its own, the lengths are `guessed`. `left_out` counts requests by the reason, and `unsent`
    the fields that are dropped from them. `moments` is how often the timestamps move on.
    """

    conversations: int
    isl: int
    osl: int
    context: int
    verbatim: int | None = None
    requests: int = 0
    span: float = 0
    unstamped: int | None = None
    guessed: bool = False
    left_out: Counter[str] = field(default_factory=Counter)
    unsent: Counter[str] = field(default_factory=Counter)
    is_reworded: bool = False
    moments: int = 0
    is_dated: bool = False
    variety: Variety = field(default_factory=Variety)


def measure(
    format: str, files: Sequence[Path], max_context: int | None = None, block: int = MOONCAKE_BLOCK
) -> Extent:
    """The extent of a trace. A WEKA file longer than `max_context` is left out, as in aiperf."""
    if format != "weka":
        return extent(files[0], Excerpt(format), block)
    conversations = [
        [(read, written) for _, read, written in weka_requests(weka_document(file), file)]
        for file in files
    ]
    if max_context:
        conversations = [c for c in conversations if all(i + o <= max_context for i, o in c)]
    if not (requests := [request for conversation in conversations for request in conversation]):
        limit = f" within max_context ({max_context})" if max_context else ""
        raise BadTrace(files[0], 1, f"the trace has no conversation{limit}; supply one that has")
    inputs, outputs = zip(*requests, strict=True)
    return Extent(len(conversations), max(inputs), max(outputs), max(map(sum, requests)))


def extent(file: Path, excerpt: Excerpt, block: int) -> Extent:
    left_out, unsent, variety = Counter[str](), Counter[str](), Variety()
    conversations = requests = isl = osl = context = moments = 0
    first = last = verbatim = unstamped = None
    guessed = is_reworded = False
    for turn, history, opens in _played(file, excerpt, left_out):
        if turn.blocks and turn.read <= (len(turn.blocks) - 1) * block:
            said = f"{len(turn.blocks)} hash_ids are too many for {turn.read} tokens"
            fix = "set `isl-block-size` in `client_args`"
            raise BadTrace(file, turn.line, f"{said}, in blocks of {block}; {fix}")
        conversations, requests = conversations + opens, requests + 1
        isl, osl = max(isl, history + turn.read), max(osl, turn.written)
        context = max(context, history + turn.read + turn.written)
        guessed, is_reworded = guessed or bool(turn.literal), is_reworded or turn.is_reworded
        unsent.update(turn.unsent)
        if turn.literal:
            variety.add(turn)
        verbatim = verbatim or (turn.line if turn.literal == "payload" else None)
        if turn.at is None:
            unstamped = unstamped or (turn.line if opens else None)
        else:
            moments += first is not None and last is not None and not first <= turn.at <= last
            first = turn.at if first is None else min(first, turn.at)
            last = turn.at if last is None else max(last, turn.at)
    if not requests:
        why = "".join(f", since {count} request(s) {why}" for why, count in left_out.items())
        raise BadTrace(file, 1, f"the trace has no conversation{why}; supply one that has")
    span = (last or 0) - (first or 0)
    sizes = (conversations, isl, osl, context)
    found = Extent(*sizes, verbatim, requests, span, unstamped, guessed, left_out, unsent)
    found = replace(found, is_reworded=is_reworded, variety=variety)
    return replace(found, moments=moments, is_dated=is_date(first or 0))


def start_of(file: Path, excerpt: Excerpt) -> float:
    """The time of the earliest request. A trace need not be in order."""
    times = (turn.at for turn in _turns(file, excerpt) if not turn.failed)
    return min((at for at in times if at is not None), default=0)


def plain(file: Path, excerpt: Excerpt) -> Iterator[bytes]:
    """What aiperf's loader is given."""
    if tabular := LOADERS[excerpt.format] == "burst_gpt":
        yield ",".join(COLUMNS["burstgpt"]).encode() + b"\n"
    for turn, *_ in _played(file, excerpt, Counter()):
        yield (
            _BURSTGPT_ROW.format(**turn.record).encode()
            if tabular
            else json_files.line(turn.record)
        )


def turns_played(file: Path, excerpt: Excerpt) -> Iterator[tuple[Turn, int]]:
    """That of each record of the plain form, with the tokens of its history."""
    return ((turn, history) for turn, history, _ in _played(file, excerpt, Counter()))


def shared_share(
    file: Path, conversations: int, across: bool, block: int, format: str = "mooncake"
) -> float | None:
    """What an endless cache would hit in the first conversations of a trace.

    With `across`, conversations share blocks with each other. None where the trace has its own
    text, of which the tokens are not known.
    """
    prefixes: set[int] = set()
    hits = total = lone = 0
    for turn, history, _ in _played(file, Excerpt(format, conversations), Counter()):
        if turn.literal:
            return None
        prefix, known = 0 if across else hash(turn.session or turn.line), 0
        for each in () if history else turn.blocks:
            prefix = hash((prefix, each))
            known += prefix in prefixes
            prefixes.add(prefix)
        hits += history + min(turn.read, known * block)
        total += history + turn.read
        lone += turn.session is None
        if lone == conversations:  # None has a later turn, so the rest of the file can stay unread.
            break
    return hits / total if total else None


def _played(
    file: Path, excerpt: Excerpt, left_out: Counter[str]
) -> Iterator[tuple[Turn, int, bool]]:
    """Each turn, with the tokens of its history, and whether it opens a conversation."""
    histories: dict[str | None, int] = {}
    ended: dict[str | None, str] = {}
    opened = 0
    for turn in _turns(file, excerpt):
        history, opens = histories.get(turn.session, 0), turn.session not in histories
        tokens = history + turn.read + turn.written
        late = excerpt.until is not None and turn.at is not None and turn.at > excerpt.until
        if turn.session in ended:
            why = ended[turn.session]
        elif late or (opens and opened == excerpt.conversations):
            why = ""
        elif turn.failed:
            why = "had failed, with no tokens"
        elif tokens > (excerpt.longest or tokens):
            why = "would not fit `max_context`"
        else:
            opened += opens
            if turn.session:
                histories[turn.session] = tokens * turn.keeps_history
            yield turn, history, opens
            continue
        if why:
            left_out[why] += 1
        if turn.session:
            ended[turn.session] = why


def _turns(file: Path, excerpt: Excerpt) -> Iterator[Turn]:
    for turn in READERS[excerpt.format](file):
        if excerpt.in_seconds and turn.at and not is_date(turn.at):
            at = 1000 * turn.at
            turn = replace(turn, at=at, record={**turn.record, "timestamp": 1000 * at})
        if excerpt.only not in (None, turn.load_class or OTHER_CLASS):
            continue
        if excerpt.osl and prompt_files.ends_by_itself(extra := turn.record.get("extra", {})):
            turn = replace(turn, record={**turn.record, "extra": {"ignore_eos": False, **extra}})
        written = min(turn.written, excerpt.max_osl or turn.written) or excerpt.osl or 0
        if written != turn.written:
            turn = replace(turn, written=written, record={**turn.record, "output_length": written})
        yield turn


def weka_document(file: Path) -> dict[str, Any]:
    found = trace_formats.objects(file)
    first, second = next(found, (0, {})), next(found, None)
    if second:
        message = "a WEKA trace is one JSON object; for one request a line, set `format: mooncake`"
        raise BadTrace(file, second[0], message)
    return first[1]


def weka_requests(trace: dict[str, Any], file: Path) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each with its tokens in and out."""
    if not isinstance(trace.get("requests"), list):
        raise BadTrace(file, 1, 'a WEKA trace has a list of "requests"; check `format`')
    for request in trace["requests"]:
        if isinstance(request, dict) and request.get("type") == "subagent":
            yield from weka_requests(request, file)
        else:
            read, written = (trace_formats.length(request, key, file, 1) for key in ("in", "out"))
            yield request, read, written
