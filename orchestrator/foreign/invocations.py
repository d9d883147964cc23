"""Finds the engines and routers that a script starts, inside `docker run` or any other wrapper."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from infersweep.orchestrator.foreign.shell import Script, ShellCommand, Word, read_script
from infersweep.orchestrator.inputs.errors import refuse

ROUTER = "router"
# The words that start each program, with the engine and the router that it stands for.
_PROGRAMS = {
    ("vllm", "serve"): ("vllm", None),
    ("vllm.entrypoints.cli.main", "serve"): ("vllm", None),
    ("vllm.entrypoints.openai.api_server",): ("vllm", None),
    ("sglang", "serve"): ("sglang", None),
    ("sglang.launch_server",): ("sglang", None),
    ("trtllm-serve", "serve"): ("trtllm", None),
    ("trtllm-serve",): ("trtllm", None),
    ("dynamo.vllm",): ("vllm", "dynamo"),
    ("dynamo.sglang",): ("sglang", "dynamo"),
    ("dynamo.trtllm",): ("trtllm", "dynamo"),
    ("dynamo.frontend",): (ROUTER, "dynamo"),
    ("vllm-router",): (ROUTER, "vllm"),
    ("vllm_router.launch_router",): (ROUTER, "vllm"),
    ("sglang_router.launch_router",): (ROUTER, "sglang"),
}
# These name a server, and start none.
_TALKING = re.compile(r"echo|printf|p?grep|pkill|killall|pip3?|which|type|command|:")
# These start a server just as it would start without them.
_HARMLESS = re.compile(
    r"exec|nohup|setsid|sudo|time|env|uv|run|python[\d.]*|trtllm-llmapi-launch|(ba)?sh|-.*|exec .*"
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
# Every other option of `docker run` takes a value.
_DOCKER_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|init|privileged|detach|interactive|tty|read-only|no-healthcheck|replace"
    r"|publish-all|oom-kill-disable|quiet|sig-proxy)"
)
_DOCKER_OPTION = re.compile(r"-[evpwu]|--(env|volume|mount|gpus|device|name|ipc|net|shm|rm).*")


@dataclass(frozen=True)
class Invocation:
    """`program` is an engine or `router`, and `words` follow its name.

    `mounts` are its container's, each a source and a target. `left` has what else its command
    held that may matter.
    """

    program: str
    router: str | None
    start: Word
    words: Sequence[Word]
    env: Mapping[str, Word]
    image: Word | None = None
    mounts: Sequence[tuple[Word, str]] = ()
    left: Sequence[Word] = ()


def invocations_in(script: Script) -> Iterator[Invocation]:
    """What inner scripts write and cannot be read of them is added to the `script`."""
    for command in list(script.commands):
        first = command.words[0]
        if first.text.startswith("--"):
            fix = "end the line before it with a backslash"
            raise refuse(first.where, f"`{first.text}` belongs to no command; {fix}")
        if not _TALKING.fullmatch(_name(first)) and "install" not in _texts(command.words[:4]):
            yield from (
                _in_docker(command, script) if _docker_at(command) else _bare(command, script)
            )


def _texts(words: Sequence[Word]) -> list[str]:
    return [word.text for word in words]


def _name(word: Word) -> str:
    return PurePosixPath(word.text).name


def _bare(command: ShellCommand, script: Script) -> Iterator[Invocation]:
    words, env, left = command.words, dict(command.env), list[Word]()
    for at, word in enumerate(words):
        for start, (program, router) in _PROGRAMS.items():
            if (_name(word), *_texts(words[at + 1 : at + len(start)])) == start:
                yield Invocation(program, router, word, words[at + len(start) :], env, left=left)
                return
        if found := _ASSIGNMENT.fullmatch(word.text):
            env[found[1]] = replace(word, text=found[2])
        elif not _HARMLESS.fullmatch(_name(word)):
            left.append(word)
    for before, option, inner in zip(words, words[1:], words[2:], strict=False):
        if _name(before) in ("sh", "bash") and re.fullmatch(r"-\w*c", option.text):
            within = read_script(inner.text, inner.where, env)
            yield from invocations_in(within)
            script.files |= within.files
            script.unreadable += within.unreadable
            script.commands += within.commands


def _docker_at(command: ShellCommand) -> int:
    """The place of the first word after `docker run`, or 0."""
    names = " ".join(map(_name, command.words[:5]))
    found = re.search(r"(?:^| )(?:docker|podman)(?: container)? run(?= )", names)
    return names.count(" ", 0, found.end()) + 1 if found else 0


def _in_docker(command: ShellCommand, script: Script) -> Iterator[Invocation]:
    words = list(command.words[_docker_at(command) :])
    env, mounts, entry, left = dict[str, Word](), list[tuple[Word, str]](), [], []
    while words and (words[0].text.startswith("-") or _stands_for_options(words)):
        word = words.pop(0)
        if _DOCKER_SWITCH.fullmatch(word.text):
            continue
        option, equals, text = word.text.partition("=")
        if not option.startswith("-"):
            left.append(word)
            continue
        value = replace(word, text=text) if equals or not words else words.pop(0)
        if option in ("-e", "--env"):
            name, equals, text = value.text.partition("=")
            given = command.env.get(name, Word(f"${name}", value.where, f"${name}"))
            env[name] = replace(value, text=text) if equals else given
        elif option in ("-v", "--volume", "--mount"):
            mounts.append(_mount(value, is_long=option == "--mount"))
        elif option == "--entrypoint":
            entry = [value] if value.text else []
        elif option == "--env-file":
            left.append(replace(value, text=f"{option} {value.text}", unknown=value.text))
    if not words:
        return
    image, *arguments = words
    found = list(_bare(ShellCommand([*entry, *arguments], env), script))
    if not (found or entry) and "vllm" in image.text:  # Its entry point is `vllm serve`.
        found = [Invocation("vllm", None, image, arguments, env)]
    for each in found:
        yield replace(each, image=image, mounts=mounts, left=[*left, *each.left])


def _stands_for_options(words: Sequence[Word]) -> bool:
    """Whether a first word with no value is followed by more options, and so is not the image."""
    return bool(words[0].unknown and words[1:] and _DOCKER_OPTION.fullmatch(words[1].text))


def _mount(word: Word, *, is_long: bool) -> tuple[Word, str]:
    if not is_long:
        source, target, *_ = *word.text.split(":"), ""
        return replace(word, text=source), target
    keys = dict(part.partition("=")[::2] for part in next(csv.reader([word.text]), ()))
    source = keys.get("source") or keys.get("src", "")
    target = keys.get("target") or keys.get("dst") or keys.get("destination", "")
    return replace(word, text=source), target
