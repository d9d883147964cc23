"""What we change inside aiperf, so that its numbers are true and it starts sooner."""

import asyncio
import importlib
import json
import multiprocessing
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import standby
import streams
from patched import aiperf_mix, aiperf_prompts, aiperf_window

# What a run imports only once it is under way.
LATE_IMPORTS = (
    "aiperf.cli",
    "aiperf.cli_commands.profile",
    "aiperf.cli_runner",
    "aiperf.config.flags.resolver",
    "aiperf.exporters.exporter_manager",
)
PLUGINS = ("service", "record_processor", "accumulator", "data_exporter", "console_exporter")
LOOK_SECONDS = 0.02
# After this long, a load begins with the workers that are there.
WORKERS_SECONDS = 10.0

# An owner, the name of its attribute, and what that becomes.
Patch = tuple[Any, str, Any]


def apply() -> str | None:
    """All of the patches. Returns the reason if one of them does not take."""
    import aiperf

    if aiperf.__version__ != standby.AIPERF:
        return f"this is aiperf {aiperf.__version__}"
    try:
        importlib.import_module("patched.aiperf_chat").register()
        patches = [*_offline_tokenizers(), *_judged_streams(), *_markers(), *_tagged_system()]
        patches += [*_loaders(), *_shorter_waits(), *_every_worker()]
        patches += [*aiperf_window.patches(), *aiperf_prompts.patches()]
        for patch in patches:
            _replace(*patch)
        # These go around some of the others.
        for patch in (*aiperf_mix.patches(), *_strain_records()):
            _replace(*patch)
    except (ImportError, AttributeError) as error:
        return f"this build of aiperf {aiperf.__version__} differs ({error})"
    return None


def _replace(owner: Any, name: str, new: Any) -> None:
    """Setting a name that aiperf no longer has would change nothing, in silence."""
    getattr(owner, name)
    setattr(owner, name, new)


def _offline_tokenizers() -> list[Patch]:
    """Offline, aiperf wants every file of a model. An engine downloads only those that it reads."""
    from aiperf.common.tokenizer import Tokenizer
    from huggingface_hub import try_to_load_from_cache

    resolve: Callable[..., str] = Tokenizer._resolve_local_snapshot

    def folder(name: str, revision: str = "main") -> str:
        file = try_to_load_from_cache(name, "tokenizer_config.json", revision=revision)
        return str(Path(file).parent) if isinstance(file, str) else resolve(name, revision)

    return [(Tokenizer, "_resolve_local_snapshot", staticmethod(folder))]


def _judged_streams() -> list[Patch]:
    """aiperf counts any stream that had some text, and takes its first chunk for one token.

    This runs where records are processed, and so takes no time from the senders.
    """
    from aiperf.common.models import ErrorDetails
    from aiperf.records.inference_result_parser import InferenceResultParser as Parser
    from patched.aiperf_chat import FIRST_TOKENS

    parse, count = Parser.parse_request_record, Parser._compute_server_token_counts

    async def parse_request_record(self: Any, record: Any) -> Any:
        note_judging()
        if not record.has_error:
            events = filter(None, (response.get_text() for response in record.responses))
            asked = record.request_info and record.request_info.max_tokens
            if flaw := streams.ending(events, asked).flaw:
                record.error = ErrorDetails(type="Unfinished", message=flaw)
        return await parse(self, record)

    async def token_counts(self: Any, responses: list[Any]) -> Any:
        counts = await count(self, responses)
        if counts.first_content_chunk_tokens is None:
            first: Any = next((response.metadata for response in responses if response.data), {})
            counts.first_content_chunk_tokens = first.get(FIRST_TOKENS, 1)
        return counts

    return [
        (Parser, "parse_request_record", parse_request_record),
        (Parser, "_compute_server_token_counts", token_counts),
    ]


def _markers() -> list[Patch]:
    """aiperf opens each conversation with a marker of its own, and forgets its subagents.

    For `cache_bust: point`, all conversations of one pass through the trace get the same marker.
    """
    from aiperf.timing.branch_orchestrator import BranchOrchestrator
    from aiperf.timing.conversation_source import ConversationSource, build_cache_bust_marker

    mint, look_up = ConversationSource._marker_for_session, BranchOrchestrator._marker_for_root
    plays: Counter[str] = Counter()
    markers: dict[str, str | None] = {}

    def for_session(self: Any, conversation: str, session: str, **how: Any) -> str | None:
        marker = mint(self, conversation, session, **how)
        if marker and os.environ.get("INFERSWEEP_MARKERS") == "shared":
            plays[conversation] += 1
            marker = build_cache_bust_marker(
                self._benchmark_id, plays[conversation], 0, "", target=self._cache_bust_target
            )
        return markers.setdefault(session, marker)

    def for_root(self: Any, session: str) -> str | None:
        return look_up(self, session) or markers.get(session)

    return [
        (ConversationSource, "_marker_for_session", for_session),
        (BranchOrchestrator, "_marker_for_root", for_root),
    ]


def _tagged_system() -> list[Patch]:
    """The scenario's marker stands after the system prompt, which the last point left cached."""
    from aiperf.common.enums import CacheBustTarget
    from aiperf.endpoints.openai_chat import ChatEndpoint, _prepend_system_text

    render = ChatEndpoint._format_messages

    def format_messages(request: Any, rendered: list[Any]) -> list[Any]:
        first, *rest = render(request, rendered)
        marked_later = request.cache_bust_target == CacheBustTarget.FIRST_TURN_PREFIX
        if marked_later and first.get("role") == "system":
            tag = f"[{os.environ['INFERSWEEP_POINT_TAG']}]"
            first = {**first, "content": _prepend_system_text(tag, first.get("content"))}
        return [first, *rest]

    return [(ChatEndpoint, "_format_messages", staticmethod(format_messages))]


def _loaders() -> list[Patch]:
    """A Bailian turn holds its conversation so far, which aiperf would put before it once more.

    A ShareGPT turn has its `recorded_answer`, and is to be answered at that length.
    """
    from aiperf.common.enums import ConversationContextMode
    from aiperf.dataset.loader.bailian_trace import BailianTraceDatasetLoader
    from aiperf.dataset.loader.mooncake_trace import MooncakeTraceDatasetLoader

    def count_answer(self: Any, turn: Any) -> None:
        if isinstance(answer := getattr(turn, "recorded_answer", None), str) and turn.output_length:
            tokens = len(self.prompt_generator.tokenizer.encode(answer))
            turn.output_length = max(1, min(tokens, turn.output_length))

    whole = ConversationContextMode.MESSAGE_ARRAY_WITH_RESPONSES
    return [
        (BailianTraceDatasetLoader, "_infer_context_mode", lambda *_: whole),
        (MooncakeTraceDatasetLoader, "_preprocess_trace", count_answer),
    ]


def _every_worker() -> list[Patch]:
    """aiperf would go on without the workers that it has not yet spawned, or that are not ready.

    Those would miss their set-up, and the first one would get every user's first request.
    """
    from aiperf.controller.multiprocess_service_manager import MultiProcessServiceManager as Manager
    from aiperf.timing.phase.runner import PhaseRunner

    run, wait = PhaseRunner.run, Manager.wait_for_all_services_registration
    spawned = multiprocessing.RawValue("i", 0)  # aiperf's processes are forks of this one.

    async def await_services(self: Any, **how: Any) -> None:
        def workers() -> int:
            return sum(each.service_type == "worker" for each in self.multi_process_info)

        await wait(self, **how)
        await _patiently(workers)
        await wait(self, **how)
        spawned.value = workers()

    async def run_phase(self: Any, **how: Any) -> Any:
        await _patiently(lambda: len(self._credit_router._workers) >= spawned.value)
        return await run(self, **how)

    return [
        (Manager, "wait_for_all_services_registration", await_services),
        (PhaseRunner, "run", run_phase),
    ]


async def _patiently(condition: Callable[[], object], seconds: float = WORKERS_SECONDS) -> None:
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        await asyncio.sleep(LOOK_SECONDS)


def _shorter_waits() -> list[Patch]:
    """aiperf sleeps for half a second while its services start, and again while they end."""
    from aiperf.controller import multiprocess_service_manager, system_controller

    async def briefly(seconds: float) -> None:
        await asyncio.sleep(min(seconds, LOOK_SECONDS))

    async def while_any_lives(seconds: float) -> None:
        await briefly(seconds)
        await _patiently(lambda: not multiprocessing.active_children(), seconds)

    sleeps = {multiprocess_service_manager: briefly, system_controller: while_any_lives}
    return [
        (module, "asyncio", SimpleNamespace(**{**vars(asyncio), "sleep": sleep}))
        for module, sleep in sleeps.items()
    ]


def preload(tokenizer: Any, name: str, skip_prefetch: bool, fixed: bool, builds: bool) -> None:
    """Do once what aiperf does on every call. The prompts that a seed gives stay the same.

    A `fixed` load has its prompts made by us. aiperf tokenizes all of its own text, which takes
    seconds, only for a load of which it `builds` some part.
    """
    from aiperf.common import tokenizer_validator
    from aiperf.common.tokenizer import Tokenizer
    from aiperf.dataset.generator.prompt import PromptCorpus, PromptGenerator
    from aiperf.plugin import plugins

    for module in LATE_IMPORTS:
        importlib.import_module(module)
    for category in PLUGINS:
        for entry in plugins.list_entries(category):
            entry.load()

    load, tokenize = Tokenizer.from_pretrained, PromptGenerator._initialize_corpus
    done = SimpleNamespace(tokenizer=tokenizer, _corpus=PromptCorpus.SONNET, debug=lambda _: None)
    if (fixed and not aiperf_prompts.corpus_file(tokenizer)) or builds:
        tokenize(done)
    else:
        done._tokenized_corpus = tokenizer.encode("It is never sent.")
        done._corpus_size = len(done._tokenized_corpus)

    def from_pretrained(wanted: str, **how: Any) -> Any:
        same = wanted == name and how.get("revision", "main") == "main"
        return tokenizer if same else load(wanted, **how)

    def initialize_corpus(self: Any) -> None:
        if self.tokenizer is tokenizer and self._corpus != PromptCorpus.RANDOM:
            self._tokenized_corpus, self._corpus_size = done._tokenized_corpus, done._corpus_size
        else:
            tokenize(self)

    Tokenizer.from_pretrained = staticmethod(from_pretrained)
    PromptGenerator._initialize_corpus = initialize_corpus
    if skip_prefetch:  # Only a trace's converters need the whole download.
        tokenizer_validator._prefetch_tokenizers = lambda *_, **__: None


def build_dataset(run: Any) -> None:
    """Fill aiperf's cache as this run would, with none of its services and no request."""
    from aiperf.common import random_generator
    from aiperf.dataset import mmap_cache
    from aiperf.dataset.dataset_manager import DatasetManager

    async def tell_no_one(_: object) -> None:
        pass

    async def build() -> None:
        manager = DatasetManager(run=run)
        manager.publish = tell_no_one
        await manager._do_profile_configure(None)
        await manager._cleanup()

    random_generator.reset()
    random_generator.init(run.random_seed)
    # A copy into the cache would need the room twice.
    mmap_cache.shutil = SimpleNamespace(**{**vars(shutil), "copyfile": os.link})
    asyncio.run(build())


def _strain_records() -> list[Patch]:
    """Writes down how aiperf itself fared during a load, of which it would only tell its log."""
    from aiperf.common.environment import Environment
    from aiperf.common.event_loop_monitor import EventLoopMonitor
    from aiperf.timing.phase.runner import PhaseRunner
    from aiperf.workers import worker_manager, worker_pod_manager

    start, run, update = (
        EventLoopMonitor.start,
        PhaseRunner.run,
        worker_manager.update_worker_status,
    )

    def start_watching(self: Any) -> None:
        async def note_stall(milliseconds: float) -> None:
            _note(loop=self._service_id, late=milliseconds / 1000)

        self.set_callback(note_stall)
        start(self)

    def update_status(info: Any, message: Any, **how: Any) -> None:
        if message.health.cpu_usage > Environment.WORKER.HIGH_LOAD_CPU_USAGE:
            _note(cpu=round(message.health.cpu_usage))
        update(info, message, **how)

    async def run_phase(self: Any, **how: Any) -> Any:
        stats = await run(self, **how)
        if self.phase == "profiling":
            _note(began=(stats.start_ns or 0) / 1e9, cancelled=stats.final_requests_cancelled or 0)
        return stats

    return [
        (EventLoopMonitor, "start", start_watching),
        (worker_manager, "update_worker_status", update_status),
        (worker_pod_manager, "update_worker_status", update_status),
        (PhaseRunner, "run", run_phase),
    ]


@cache
def note_judging() -> None:
    """Once in each process, to show that the streams do come by our patch."""
    _note(judged=True)


def _note(**entry: object) -> None:
    with Path(standby.STRAIN).open("a") as file:
        print(json.dumps({"time": time.time(), **entry}), file=file)
