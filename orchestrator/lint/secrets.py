"""Finds secrets that were typed, wherever a recipe or a profile holds text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.runs.secrets import looks_secret

# `--flag value`, `NAME=value`, `X-Header: value`, and a key of JSON.
_PAIR = re.compile(
    r"""(?=(?<![\w-])(?:(--[\w-]+)\s+|([\w-]+)=|(\w+-[\w-]+|(?<=")\w+(?="))"?:\s*)["']?([^\s"'&;]+))"""
)
_CREDENTIALS = re.compile(
    r"(?i:bearer|authorization\W+(?:\w+ +)?) *(?P<value>[\w.~+/=-]{8,})$", re.M
)
_CLOSERS = re.compile(r"[\"';]")
# These name a secret, and hold none.
_NAMING = ("api_key_env", "secrets", "secret_refs", "pull_secrets")


def plain_secret(subject: Subject) -> Found:
    """In all of the subject's file, so one subject of each is enough."""
    yield from _found(subject.file.document, "", Where(subject.file.source))
    for key, value in subject.cluster.model_dump(exclude_defaults=True).items():
        yield from _found({key: value}, "", Where(f"the cluster profile's {key}"))


def _found(value: Any, name: str, where: Where) -> Found:
    where = where_of(value, where)
    if isinstance(value, Mapping):
        for key, item in value.items():
            own = value.get("name", key) if key == "value" else key  # as in a pod's `env`
            if key not in _NAMING:
                yield from _found(item, str(own), where_of(key, where))
    elif isinstance(value, list | tuple):
        for before, item in zip(("", *value), value, strict=False):
            flag = isinstance(before, str) and re.fullmatch(r"--[\w-]+", before)
            yield from _found(item, before if flag else name, where)
    elif isinstance(value, str) and (holder := next(_holders(name, value), None)):
        yield where, f"`{holder}` holds a secret in plain text"


def _holders(name: str, text: str) -> Iterator[str]:
    if looks_secret(name, text):
        yield name
    for *names, value in _PAIR.findall(text):
        if looks_secret(own := "".join(names), value):
            yield own
    if _CREDENTIALS.search(_CLOSERS.sub("\n", f"{name}: {text}")):
        yield name
