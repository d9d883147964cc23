"""`aiperf ARGS...`, with the API key taken from the environment and so kept out of `ps`."""

import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import standby

# transformers imports torch wherever it is installed. That takes seconds, and no tokenizer of
# its own needs it. This stands at the top so that it holds in spawned processes too.
if not os.environ.get("INFERSWEEP_REMOTE_CODE"):
    sys.modules["torch"] = None  # type: ignore[assignment]

from aiperf.common.tokenizer import Tokenizer
from huggingface_hub import try_to_load_from_cache

# What a run imports only once it is under way.
LATE_IMPORTS = (
    "aiperf.cli",
    "aiperf.cli_commands.profile",
    "aiperf.cli_runner",
    "aiperf.config.flags.resolver",
    "aiperf.exporters.exporter_manager",
)
PLUGINS = ("service", "record_processor", "accumulator", "data_exporter", "console_exporter")


def _in_the_cache(resolve: Callable[..., str]) -> Callable[..., str]:
    """Offline, aiperf wants every file of a model. An engine downloads only those that it reads."""

    def folder(name: str, revision: str = "main") -> str:
        file = try_to_load_from_cache(name, "tokenizer_config.json", revision=revision)
        return str(Path(file).parent) if isinstance(file, str) else resolve(name, revision)

    return folder


Tokenizer._resolve_local_snapshot = staticmethod(_in_the_cache(Tokenizer._resolve_local_snapshot))


def prepare(options: str) -> None:
    """Do once what aiperf does on every call. The prompts that a seed gives stay the same."""
    from aiperf.common import tokenizer_validator
    from aiperf.dataset.generator.prompt import PromptCorpus, PromptGenerator
    from aiperf.plugin import plugins

    for module in LATE_IMPORTS:
        importlib.import_module(module)
    for category in PLUGINS:
        for entry in plugins.list_entries(category):
            entry.load()

    name, trust = json.loads(options)["tokenizer"], bool(os.environ["INFERSWEEP_REMOTE_CODE"])
    load, tokenize = Tokenizer.from_pretrained, PromptGenerator._initialize_corpus
    tokenizer = load(name, trust_remote_code=trust)
    done = SimpleNamespace(tokenizer=tokenizer, _corpus=PromptCorpus.SONNET, debug=lambda _: None)
    tokenize(done)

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
    if json.loads(options)["skip_prefetch"]:  # Only a trace's converters need the whole download.
        tokenizer_validator._prefetch_tokenizers = lambda *_, **__: None


def run(argv: list[str]) -> None:
    from aiperf.cli import app

    key = os.environ.get(os.environ.get("INFERSWEEP_KEY_VARIABLE", ""))
    app([*argv, "--api-key", key] if key else argv)


if __name__ == "__main__":
    standby.main(prepare, run)
