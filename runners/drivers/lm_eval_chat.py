"""lm_eval's chat client, which keeps reasoning out of answers and outlives a failed question.

How each answer ended goes to `answers.jsonl`, which exists from the first question on.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import aiohttp
import reasoning
import requests
import standby
import streams
from lm_eval.models.openai_completions import LocalChatCompletion

# One at a time, each failure waits out its retries. After so many in a row, the rest are not asked.
HOPELESS = 20
_ERRORS = (aiohttp.ClientError, requests.RequestException, TimeoutError, ValueError)


class Chat(LocalChatCompletion):  # type: ignore[misc]
    def __init__(self, folder: Path, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._answers = folder / standby.ANSWERS
        self._tries: Counter[str] = Counter()
        self._failed_in_a_row = 0

    def generate_until(self, questions: list[Any], **how: Any) -> Any:
        self._answers.touch()
        return super().generate_until(questions, **how)

    def model_call(self, messages: Any, **how: Any) -> Any:
        if self._failed_in_a_row >= HOPELESS:
            return {"error": "not asked, after so many failures"}
        try:
            return super().model_call(messages, **how)
        except _ERRORS as error:
            if self._is_worth_a_retry(messages, error):
                raise
            return {"error": _describe(error)}

    async def amodel_call(self, messages: Any, **how: Any) -> Any:
        try:
            return await super().amodel_call(messages=messages, **how)
        except _ERRORS as error:
            if self._is_worth_a_retry(messages, error):
                raise
            return self.parse_generations({"error": _describe(error)})

    def parse_generations(self, outputs: Any, **_: Any) -> list[str]:
        try:
            choice = outputs["choices"][0]
            message, reason = choice["message"], choice.get("finish_reason")
            inline, answer = reasoning.split(message.get("content") or "")
        except (LookupError, TypeError, AttributeError):
            said = outputs.get("error", outputs) if isinstance(outputs, dict) else outputs
            return self._fail(str(said))
        if streams.is_broken_off(reason):
            return self._fail(f"finish_reason {reason}")
        self._failed_in_a_row = 0
        reasoned = inline or message.get("reasoning_content") or message.get("reasoning")
        self._record(finish_reason=reason, empty=not answer.strip(), reasoned=bool(reasoned))
        return [answer]

    def _is_worth_a_retry(self, messages: Any, error: Exception) -> bool:
        status = _status(error) or 500
        self._tries[question := str(messages)] += 1
        may_pass = status >= 500 or status in (408, 429)
        return may_pass and bool(self._tries[question] < self.max_retries)

    def _fail(self, error: str) -> list[str]:
        self._failed_in_a_row += 1
        self._record(error=error[:500])
        return [""]

    def _record(self, **ending: object) -> None:
        with self._answers.open("a") as file:
            print(json.dumps(ending), file=file)


class Mute(Chat):
    def generate_until(self, questions: list[Any], **_: Any) -> list[str]:
        self._answers.touch()
        return [""] * len(questions)


def _status(error: Exception) -> int | None:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return int(error.response.status_code)
    return error.status if isinstance(error, aiohttp.ClientResponseError) else None


def _describe(error: Exception) -> str:
    return f"HTTP {status}" if (status := _status(error)) else type(error).__name__
