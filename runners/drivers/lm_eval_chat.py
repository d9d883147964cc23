"""lm_eval's chat client, which keeps reasoning out of answers and outlives a failed question.

How each answer ended goes to `answers.jsonl`, which exists from the first question on.
"""

import asyncio
import json
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import aiohttp
import headers
import standby
import streams
from lm_eval.models.openai_completions import LocalChatCompletion

_ERRORS = (aiohttp.ClientError, TimeoutError, ValueError)


class EvalChat(LocalChatCompletion):  # type: ignore[misc]
    def __init__(self, folder: Path, **arguments: Any) -> None:
        # For one at a time, lm_eval has another client, with its own proxies and certificates.
        super().__init__(**{**arguments, "num_concurrent": max(2, arguments["num_concurrent"])})
        self._turns = asyncio.Semaphore(arguments["num_concurrent"])
        self._answers = folder / standby.ANSWERS
        self._tries: Counter[str] = Counter()

    @property
    def header(self) -> dict[str, str]:
        """lm_eval's own would send OPENAI_API_KEY to any server."""
        return dict(headers.of_this_client())

    def generate_until(self, questions: list[Any], **how: Any) -> Any:
        self._answers.touch()
        return super().generate_until(questions, **how)

    async def amodel_call(self, session: Any, sem: Any, messages: Any, **how: Any) -> Any:
        telling = SimpleNamespace(post=partial(session.post, raise_for_status=_with_its_reason))
        try:
            return await super().amodel_call(telling, self._turns, messages, **how)
        except _ERRORS as error:
            if self._is_worth_a_retry(messages, error):
                raise
            return self.parse_generations({"error": _describe(error)})

    def parse_generations(self, outputs: Any, **_: Any) -> list[str]:
        try:
            choice = outputs["choices"][0]
            message, reason = choice["message"], choice.get("finish_reason")
            inline, answer = streams.split_reasoning(message.get("content") or "")
        except (LookupError, TypeError, AttributeError):
            said = outputs.get("error", outputs) if isinstance(outputs, dict) else outputs
            return self._fail(str(said))
        if streams.is_broken_off(reason):
            return self._fail(f"finish_reason {reason}")
        reasoned = inline or message.get("reasoning_content") or message.get("reasoning")
        self._record(finish_reason=reason, empty=not answer.strip(), reasoned=bool(reasoned))
        return [answer]

    def _is_worth_a_retry(self, messages: Any, error: Exception) -> bool:
        status = error.status if isinstance(error, aiohttp.ClientResponseError) else 500
        self._tries[question := str(messages)] += 1
        may_pass = status >= 500 or status in (408, 429)
        return may_pass and bool(self._tries[question] < self.max_retries)

    def _fail(self, error: str) -> list[str]:
        self._record(error=error[:500])
        return [""]

    def _record(self, **ending: object) -> None:
        with self._answers.open("a") as file:
            print(json.dumps(ending), file=file)


class DryChat(EvalChat):
    def generate_until(self, questions: list[Any], **_: Any) -> list[str]:
        self._answers.touch()
        return [""] * len(questions)


async def _with_its_reason(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        said = " ".join((await response.text(errors="replace")).split())
        asked = response.request_info
        raise aiohttp.ClientResponseError(asked, (), status=response.status, message=said)


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status}: {error.message}"
    return f"{type(error).__name__}: {error}".removesuffix(": ")
