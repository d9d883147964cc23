"""Finds secrets that were typed, wherever a recipe or a profile holds text."""

import re
from functools import lru_cache
from typing import Any

from infersweep.backends.masking import MIN_LENGTH
from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.lint.subject import Found, Subject

# `--flag value`, `NAME=value`, `X-Header: value`, and a key of JSON.
_PAIR = re.compile(
    r"""(?=(?<![\w-])(?:(--[\w-]+)\s+|([\w-]+)=|(\w+-[\w-]+|(?<=")\w+(?="))"?:\s*)["']?([^\s"'&;]+))"""
)
_CREDENTIALS = re.compile(
    r"(?i:bearer|authorization\W+(?:\w+ +)?) *(?P<value>[\w.~+/=-]{8,})$", re.M
)
# A call, an index or an attribute, as a script in `setup` may assign one.
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|([a-z_]+\.)+[a-z_]+[,)]*|[`{].*")
_CLOSERS = re.compile(r"[\"';]")
# These name a secret, and hold none.
_NAMING = ("api_key_env", "secrets", "secret_refs", "pull_secrets")


def plain_secret(subject: Subject) -> Found:
    """Finds secrets anywhere in the subject's file, so one subject of each file is enough."""
    yield from _found(subject.file.document, "", Where(subject.file.source))
    for key, value in subject.cluster.model_dump(exclude_defaults=True).items():
        yield from _found({key: value}, "", Where(f"the cluster profile's {key}"))


def _found(value: Any, name: str, where: Where) -> Found:
    if isinstance(value, str):
        if holder := _holder(name, value):
            yield where_of(value, where), f"`{holder}` holds a secret in plain text"
    elif isinstance(value, dict):
        for key, item in value.items():
            own = value.get("name", key) if key == "value" else key  # as in a pod's `env`
            if key not in _NAMING and not (isinstance(item, str) and len(item) < MIN_LENGTH):
                yield from _found(item, str(own), where)
    elif isinstance(value, list | tuple):
        for before, item in zip(("", *value), value, strict=False):
            flag = isinstance(before, str) and re.fullmatch(r"--[\w-]+", before)
            yield from _found(item, before if flag else name, where)


@lru_cache(maxsize=4096)  # The recipes of a folder have most of their text in common.
def _holder(name: str, text: str) -> str | None:
    """The name under which the text has a secret."""
    if looks_secret(name, text) or _CREDENTIALS.search(_CLOSERS.sub("\n", f"{name}: {text}")):
        return name
    pairs = (("".join(names), value) for *names, value in _PAIR.findall(text))
    typed = (pair for pair in pairs if not _CODE.fullmatch(pair[1]))
    return next((own for own, value in typed if looks_secret(own, value)), None)
