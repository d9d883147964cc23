"""Reasoning that comes in an answer's own text, from a server that has no parser for it."""

import re

_OPENS = re.compile(r"<(?:\w+:)?think(?:ing)?>|\[THINK]|◁think▷|<\|channel\|>analysis<\|message\|>")
_CLOSES = re.compile(
    r"</(?:\w+:)?think(?:ing)?>|\[/THINK]|◁/think▷|<\|channel\|>final<\|message\|>"
)


def split(text: str) -> tuple[str | None, str]:
    """The reasoning, or None if the text has no block of it, and the answer.

    The chat template may have opened the block. One that is never closed leaves no answer.
    """
    *reasoning, answer = _CLOSES.split(text)
    if reasoning:
        return _OPENS.sub("", "".join(reasoning)).strip(), answer.lstrip()
    if _OPENS.match(text.lstrip()):
        return _OPENS.sub("", text).strip(), ""
    return None, text
