"""The few requests that infersweep itself makes of a server."""

import copy
import logging
import socket
import ssl
import time
import uuid
from collections.abc import Container, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import httpx

from infersweep.runners.drivers import headers
from infersweep.runners.drivers.mixes import model_name
from infersweep.runners.loads import Destination
from infersweep.runners.server import counters, gauges
from infersweep.runners.server.errors import NotReady, Refused, ServerError

_log = logging.getLogger(__name__)

QUICK_SECONDS = 5.0


class Api:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._http = httpx.Client(
            headers=headers.filled(destination.headers),
            timeout=QUICK_SECONDS,
            verify=ssl.create_default_context() if destination.url.startswith("https") else False,
            trust_env=False,  # A proxy meant for the internet cannot reach a node.
        )

    def close(self) -> None:
        self._http.close()

    def with_model(self, name: str) -> "Api":
        """The same connections, for an adapter of a server that is up."""
        other, own = copy.copy(self), self._destination
        model = model_name(name, own.model, own.adapter_prefix)
        other._destination = replace(own, model=model, is_up=True)
        return other

    def get(self, url: str, also: Container[int] = ()) -> httpx.Response:
        try:
            response = self._http.get(url)
        except httpx.RequestError as error:
            raise NotReady(f"{url}: {error or type(error).__name__}") from error
        if response.status_code != httpx.codes.OK and response.status_code not in also:
            raise _not_yet(response, f"{url} answers HTTP {response.status_code}")
        return response

    def check_health(self, url: str) -> None:
        if not url.startswith("tcp://"):
            self.get(url)
            return
        host, _, port = url.removeprefix("tcp://").rpartition(":")
        try:
            socket.create_connection((host, int(port)), QUICK_SECONDS).close()
        except OSError as error:
            raise NotReady(f"{url}: {error}") from error

    def complete(self, timeout: float) -> None:
        """Ask for a few tokens, after a prompt that no cache holds."""
        self.chat(f"{uuid.uuid4().hex[:8]} Say hello.", 2, timeout)

    def chat(
        self, prompt: str, max_tokens: int, timeout: float, body: Mapping[str, Any] | None = None
    ) -> Any:
        with self._post(prompt, max_tokens, timeout, body or {}) as response:
            response.read()
        with suppress(ValueError, LookupError, TypeError):
            if (answer := response.json())["choices"][0]["message"]:
                return answer
        raise NotReady(f"{response.url} answers with no completion: {response.text[:500]}")

    def first_token(self, prompt: str, max_tokens: int, timeout: float) -> bool:
        """Whether a stream begins. It is then dropped, which makes the server stop."""
        with self._post(prompt, max_tokens, timeout, {"stream": True}) as response:
            for line in response.iter_lines():
                if '"choices"' in line:
                    return True
                if "error" in line:
                    raise NotReady(f"{response.url} streams {line[:500]}")
        return False

    def stream(
        self, prompt: str, max_tokens: int, timeout: float, body: Mapping[str, Any]
    ) -> Generator[tuple[float, str], None, None]:
        """Each event's data, with the seconds since the request was sent."""
        sent = time.monotonic()
        with self._post(prompt, max_tokens, timeout, {**body, "stream": True}) as response:
            for line in response.iter_lines():
                if line.startswith(("data:", "{")):
                    yield time.monotonic() - sent, line.removeprefix("data:").strip()

    def reset_cache(self, path: str, worker: str | None = None) -> str | None:
        """Resets the cache of that worker, or else of the entry point.

        Returns why it was not done.
        """
        try:
            response = self._http.post((worker or self._destination.url) + path)
        except httpx.RequestError as error:
            return type(error).__name__
        with suppress(ValueError, AttributeError):
            if response.json().get("success") is False:
                return "blocks are in use"
        return None if response.is_success else f"HTTP {response.status_code}"

    def order(
        self, urls: Iterable[str], body: Mapping[str, Any], timeout: float, key: str | None = None
    ) -> str | None:
        """Post to the first of these that is there. Returns why it was not obeyed."""
        said, own = None, {"Authorization": f"Bearer {key}"} if key else {}
        for url in urls:
            try:
                response = self._http.post(url, json=body, headers=own, timeout=timeout)
            except httpx.RequestError as error:
                return type(error).__name__
            said = f"HTTP {response.status_code}: {response.text[:200]}"
            with suppress(ValueError, AttributeError):
                if response.json().get("status") == "error":  # as Dynamo says it
                    return said
            if response.status_code != httpx.codes.NOT_FOUND:
                return None if response.is_success else said
        return said

    @contextmanager
    def _post(
        self, prompt: str, max_tokens: int, timeout: float, body: Mapping[str, Any]
    ) -> Iterator[httpx.Response]:
        url, messages = (
            f"{self._destination.url}/v1/chat/completions",
            [{"role": "user", "content": prompt}],
        )
        limit = "max_completion_tokens" if "max_completion_tokens" in body else "max_tokens"
        request = {
            **body,
            "model": self._destination.model,
            "messages": messages,
            limit: max_tokens,
        }
        try:
            with self._http.stream("POST", url, json=request, timeout=timeout) as response:
                if not response.is_success:
                    response.read()
                    raise self._failure(response)
                yield response
        except httpx.RequestError as error:
            said = f"{url}: {error or type(error).__name__}"
            if fix := _tls_fix(error):
                raise Refused(f"{said}; {fix}") from error
            raise NotReady(said) from error

    def _failure(self, response: httpx.Response) -> Exception:
        status = response.status_code
        said = f"{response.url} answers HTTP {status}: {response.text[:500]}"
        if response.has_redirect_location:
            return Refused(f"{said}; name where it leads, {response.headers['Location']}")
        if status in (401, 403):
            has_none = "export its key, and name the variable in `api_key_env` or `headers`"
            has_one = "check the key or the headers that the recipe names"
            return Refused(f"{said}; {has_one if self._destination.headers else has_none}")
        # A router answers 404 until it has heard of the model.
        passing = (408, 429) if self._destination.is_up else (404, 408, 429)
        is_final = response.is_client_error and status not in passing
        return Refused(said) if is_final else _not_yet(response, said)

    def requests_in_flight(self) -> float | None:
        """The count by the server's own gauges. None if it has none that we know."""
        told = (self.counters(url).busy for url in self._destination.metrics_urls)
        counts = [busy for busy in told if busy is not None]
        return sum(counts) if counts else None

    def counters(self, *urls: str) -> counters.Counters:
        return counters.parse("\n".join(map(self._metrics, urls)))

    def gauges(self, urls: Iterable[str], decodes: bool) -> gauges.Gauges:
        return gauges.parse("\n".join(map(self._metrics, urls)), decodes)

    def _metrics(self, url: str) -> str:
        try:
            return self.get(url).text
        except NotReady as error:
            _log.debug("no metrics: %s", error)
            return ""

    def version(self, worker: str | None = None) -> str | None:
        for path in ("/version", "/server_info"):
            try:
                return str(self.get((worker or self._destination.url) + path).json()["version"])
            except (NotReady, ValueError, LookupError, TypeError) as error:
                _log.info("no version at %s: %s", path, error)
        return None


def _not_yet(response: httpx.Response, said: str) -> NotReady:
    return ServerError(said) if response.is_server_error else NotReady(said)


def _tls_fix(error: BaseException | None) -> str | None:
    """Advice for a TLS error, which another try would not mend."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted, so export SSL_CERT_FILE with a file that signs it"
    is_plain = getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
    return "it does not speak TLS, so begin its URL with http://" if is_plain else None
