"""Asks an engine about itself, in its own environment, where there may be nothing of ours.

    ask_engine.py versions PROGRAM ANSWERS
    ask_engine.py parse PROGRAM ANSWERS QUESTIONS

PROGRAM is a module or a command. ANSWERS gets a line of JSON with the environment's releases, and
then one for each question that the parser got through. This runs on Python 3.8 and later.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import functools
import importlib.util
import inspect
import io
import json
import mmap
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = (
    *("vllm", "sglang", "tensorrt-llm", "transformers"),
    *("ai-dynamo", "vllm-router", "sglang-router"),
)
COMMANDS = ("vllm", "trtllm-serve", "transformers")
_MOVED = "INFERSWEEP_OWN_INTERPRETER"


class Parsed(BaseException):
    """The command is good, and what would follow loads a model."""


class Listener:
    """Hears what argparse is asked, whichever program builds the parsers."""

    def __init__(self) -> None:
        self.flags: set[str] = set()
        self.left_over: list[str] = []
        self.said = ""
        self.stops = False
        parser: Any = argparse.ArgumentParser
        parse_known_args, parse_args = parser.parse_known_args, parser.parse_args

        def known(own: Any, *args: Any, **options: Any) -> Any:
            shown = (action for action in own._actions if action.help != argparse.SUPPRESS)
            self.flags.update(flag for action in shown for flag in action.option_strings)
            found, self.left_over = parse_known_args(own, *args, **options)
            return found, self.left_over

        def whole(own: Any, *args: Any, **options: Any) -> Any:
            found = parse_args(own, *args, **options)
            if self.stops:
                raise Parsed
            return found

        def error(_: Any, message: str) -> None:
            self.said = message
            sys.exit(2)

        parser.parse_known_args, parser.parse_args, parser.error = known, whole, error

    def objection(self, parse: Callable[[list[str]], object], argv: list[str]) -> str | None:
        """Only a complaint about the command counts. Any other error ends this program."""
        self.said, self.left_over, printed = "", [], io.StringIO()
        sys.argv[1:] = argv
        try:
            with contextlib.redirect_stderr(printed), contextlib.suppress(Parsed):
                if inspect.iscoroutine(result := parse(argv)):
                    asyncio.run(result)
        except SystemExit as ending:
            if self.said or self.left_over:
                return self.said or f"unrecognized arguments: {' '.join(self.left_over)}"
            if ending.code == 2:  # click's status for a wrong command
                return printed.getvalue().strip().rpartition("Error: ")[2]
            if ending.code:
                sys.exit(printed.getvalue() or ending.code)
        return None


def _first(name: str, *modules: str) -> Any:
    """Finds a name that has moved between releases, in the first module that has it."""
    for module in modules[:-1]:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(module), name)
    return getattr(importlib.import_module(modules[-1]), name)


def _vllm_without_a_device() -> None:
    groups = (entry.group for each in metadata.distributions() for entry in each.entry_points)
    if "vllm.platform_plugins" not in groups:  # A plugin brings flags, and needs no device for it.
        os.environ["VLLM_TARGET_DEVICE"] = "cpu"
    platforms: Any = importlib.import_module("vllm.platforms")
    if not platforms.current_platform.device_type:
        platforms.current_platform = _first("CpuPlatform", "vllm.platforms.cpu")()


def _vllm_serve() -> Callable[[list[str]], None]:
    command = _first("ServeSubcommand", "vllm.entrypoints.cli.serve")()
    parser = _first("FlexibleArgumentParser", "vllm.utils.argparse_utils", "vllm.utils")()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    # The command's own `validate` may go on to load the model's config.
    validate = sys.modules[type(command).__module__].validate_parsed_serve_args

    def parse(argv: list[str]) -> None:
        found = parser.parse_args(argv)
        try:
            validate(found)
        except (TypeError, ValueError) as error:
            parser.error(str(error))

    return parse


def _click(listener: Listener, top: Any, command: Any) -> Callable[[list[str]], object]:
    command.callback = lambda **_: None
    listener.flags.update(x for each in command.params for x in each.opts + each.secondary_opts)
    return functools.partial(top.main, prog_name="engine")


def parser_of(program: str, listener: Listener) -> Callable[[list[str]], object]:
    if program in ("vllm", "dynamo.vllm"):
        _vllm_without_a_device()
    if program == "vllm":
        return _vllm_serve()
    if program == "transformers":
        top = _first("app", "transformers.cli.transformers")
        if not hasattr(top, "commands"):  # Typer's, with earlier releases of the hub's client
            top = _first("get_command", "typer.main")(top)
        return _click(listener, top, top.commands["serve"])
    if program == "trtllm-serve":
        serve = _first("serve", "tensorrt_llm.commands.serve")
        return _click(listener, serve, serve)
    parse: Callable[..., object]
    if program == "sglang.launch_server":
        with contextlib.suppress(ImportError, AttributeError):  # Old releases have no plugins.
            _first("load_plugins", "sglang.srt.plugins")()
        parse = _first("prepare_server_args", "sglang.srt.server_args")
    elif program.endswith("launch_router"):
        parse = _first("parse_router_args", program)
    else:
        parse = _first("parse_args", f"{program}.args", f"{program}.main")
    listener.stops = True
    return parse if inspect.signature(parse).parameters else lambda _: parse()


def removed_variables(names: list[str]) -> dict[str, str]:
    """Those with which SGLang would not start, and what it advises."""
    environ: Any = sys.modules.get("sglang.srt.environ")
    if not (removed := dict(getattr(environ, "REMOVED_ENVS", {}))):
        return {}
    for name in names:
        if name.startswith("SGL_") and hasattr(environ.envs, new := f"SGLANG_{name[4:]}"):
            removed[name] = f"use {new}"
    return {name: str(removed[name]) for name in names if name in removed}


@functools.lru_cache(maxsize=None)  # noqa: UP033 (3.8)
def is_read(name: str, package: str) -> bool:
    """An engine's own list is not complete, so its code and its plugins' are searched too."""
    if name in getattr(sys.modules.get("vllm.envs"), "environment_variables", ()):
        return True
    if hasattr(getattr(sys.modules.get("sglang.srt.environ"), "envs", None), name):
        return True
    quoted = re.compile(b"[\"']" + re.escape(name.encode()) + b"[\"']")
    if any(quoted.search(file.read_bytes()) for file in _files(package, "*.py")):
        return True
    for file in _files(package, "*.so"):
        with file.open("rb") as opened:
            if mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ).find(name.encode()) >= 0:
                return True
    return False


def _files(package: str, pattern: str) -> Iterator[Path]:
    stem = "sgl" if package == "sglang" else package
    homes = {folder for entry in sys.path if entry for folder in Path(entry).glob(f"{stem}*")}
    homes.update(map(Path, getattr(sys.modules.get(package), "__path__", ())))
    homes.update(map(Path, getattr(sys.modules.get("dynamo"), "__path__", ())))
    found = (file for home in homes for file in home.rglob(pattern))
    return (file for file in found if file.is_file() and file.stat().st_size)


def answers(program: str, asked: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """This process has the first question's variables. Each other one gets its own instead."""
    listener = Listener()
    parse, before = parser_of(program, listener), asked["questions"][0]["env"]
    for question in asked["questions"]:
        if question["env"] != before:
            for name in before:
                os.environ.pop(name, None)
            os.environ.update(before := question["env"])
        said, variables = listener.objection(parse, question["argv"]), question["variables"]
        removed = removed_variables(list(question["env"]))
        yield {
            "objection": said,
            "flags": sorted(listener.flags) if said else [],
            "removed": removed,
            "unread": [
                n for n in variables if n not in removed and not is_read(n, asked["package"])
            ],
        }


def releases() -> dict[str, Any]:
    """The installed releases, with files that change whenever anything is installed."""
    versions, witnesses = {}, {}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found: Any = metadata.distribution(package)
            versions[package] = found.version
            witnesses[str(found._path)] = found._path.stat().st_mtime_ns
    return {"versions": versions, "witnesses": witnesses}


def is_absent(program: str) -> bool:
    if program in COMMANDS or "/" in program:
        return not shutil.which(program)
    return not importlib.util.find_spec(program.partition(".")[0])


def move_to_interpreter_of(command: str) -> None:
    """A command on PATH may belong to another environment than this one."""
    script = shutil.which(command) or command
    with Path(script).open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    beside = Path(script).with_name("python")
    python = first[2:].split() if re.match("#!.*python", first) else [str(beside)]
    if os.access(python[0], os.X_OK):
        os.execve(python[0], [*python, *sys.argv], {**os.environ, _MOVED: "1"})


def main(verb: str, program: str, out: str, *questions: str) -> None:
    if is_absent(program):
        Path(out).write_text(json.dumps({"is_absent": True}) + "\n")
        sys.exit(f"{program} is not installed")
    if (program in COMMANDS or "/" in program) and _MOVED not in os.environ:
        move_to_interpreter_of(program)
    with Path(out).open("a", buffering=1) as file:
        print(json.dumps(releases()), file=file)
        if verb == "parse":
            os.chdir(Path(out).parent)
            asked = json.loads(Path(questions[0]).read_bytes())
            for answer in answers(asked["program"], asked):
                print(json.dumps(answer), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # An engine's import may leave threads that would never end.
