"""A server with the faults of public bug reports. Each request's `flaw` field says which it gets.

A token is a word. It caches prefixes by the word, and answers "What is A plus B?" in the form that
`flaw.form` gives. With `flaw.every`, only every Nth request of aiperf's has the flaw.
"""

import asyncio
import json
import os
import re
import sys
import time
from collections import Counter

from aiohttp import web

port, journal = int(sys.argv[1]), sys.argv[2]
prefixes, counts, frozen = set(), Counter(), []
CUTS_AT = int(os.environ.get("CUTS_AT", "0"))
ERROR = {"error": {"message": "the engine died", "code": 500}}


def cached_words(words):
    prefix = hits = 0
    for word in words:
        prefix = hash((prefix, word))
        hits += prefix in prefixes
        prefixes.add(prefix)
    return hits


async def chat(request):
    body = await request.json()
    flaw, load = body.get("flaw", {}), request.headers["User-Agent"].startswith("aiperf")
    texts = (message["content"] or "" for message in body["messages"])
    prompt = " ".join(t if isinstance(t, str) else " ".join(p["text"] for p in t) for t in texts)
    if frozen or (load and flaw.get("freezes_at") == counts[str(flaw)] + 1):
        frozen.append(flaw)
        await asyncio.Event().wait()
    words = prompt.split()[: CUTS_AT or None]
    cached = 0 if flaw.get("no_cache") else cached_words(words)
    with open(journal, "a") as file:  # noqa: PTH123
        print(json.dumps({**body, "load": load, "cached": cached}), file=file)
    usage = {"prompt_tokens": len(words), "prompt_tokens_details": {"cached_tokens": cached}}
    if not body.get("stream"):
        return solve(prompt, flaw, {**usage, "completion_tokens": 1})
    counts[str(flaw)] += load
    nth = counts[str(flaw)]
    if "every" in flaw and not (load and nth % flaw["every"] == 0):
        flaw = {"tpot": flaw.get("tpot", 0)}
    if flaw.get("strict") and "continuous_usage_stats" in body.get("stream_options", {}):
        return web.json_response({"error": "unknown field"}, status=400)
    tpot = flaw.get("tpot", 0) * (10 if load and nth > flaw.get("slows_after", nth) else 1)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    held = []
    async for event in events(body, flaw, usage, tpot):
        if event == "reset":
            request.transport.abort()
            return response
        if flaw.get("no_object"):
            event = event.replace('"object": "chat.completion.chunk", ', "")
        held.append(event if isinstance(event, bytes) else f"data: {event}\n\n".encode())
        if len(held) >= flaw.get("buffer", 1):
            await response.write(b"".join(held))
            held.clear()
    for event in held if "replay_gap" in flaw else [b"".join(held)]:
        await response.write(event)
        await asyncio.sleep(flaw.get("replay_gap", 0))
    return response


async def events(body, flaw, usage, tpot):
    asked = body.get("max_completion_tokens") or body["max_tokens"]
    tokens, end, size = flaw.get("writes", asked), flaw.get("end"), flaw.get("bundle", 1)
    tokens = tokens // 2 if end else tokens
    each = body.get("stream_options", {}).get("continuous_usage_stats") or end == "cut"
    start = time.monotonic()
    for done in range(0, tokens, size):
        count = min(size, tokens - done)
        await asyncio.sleep(start + (done + count) * tpot - time.monotonic())
        # The first chunk's text says nothing of its tokens, unless the server is `strict`.
        text = "a " * count if done or flaw.get("strict") else "a "
        text = "" if done >= flaw.get("silent_from", tokens) else text
        counted = {"usage": {**usage, "completion_tokens": done + count}} if each else {}
        yield chunk([{"index": 0, "delta": {"content": text}}], **counted)
    counted = chunk([], usage={**usage, "completion_tokens": tokens})
    if end == "hang":
        await asyncio.Event().wait()
    for event in {
        None: [finish("length"), counted, "[DONE]"],
        "stop": [finish("stop"), counted, "[DONE]"],
        "error": [json.dumps(ERROR), counted, "[DONE]"],
        "error_object": [json.dumps({"object": "error", "message": "the engine died"}), "[DONE]"],
        "error_event": [b"event: error\n: the engine died\n\n"],
        "abort": [finish("abort"), counted, "[DONE]"],
        "no_usage": [finish("length"), "[DONE]"],
        "no_tokens": [finish("length"), chunk([], usage={**usage, "completion_tokens": 0})],
        "cut": ["[DONE]"],
        "torn": [b'data: {"object": "chat.comp'],
        "reset": ["reset"],
    }[end]:
        yield event


def chunk(choices, **more):
    return json.dumps({"object": "chat.completion.chunk", "choices": choices, **more})


def finish(reason):
    return chunk([{"index": 0, "delta": {}, "finish_reason": reason}])


def solve(prompt, flaw, usage):
    """`flaw.some` is the flaw of the questions whose A is below its `below`."""
    a, b = map(int, [(99, 0), *re.findall(r"What is (\d+) plus (\d+)\?", prompt)][-1])
    flaw = flaw["some"] if a < flaw.get("some", {}).get("below", 0) else flaw
    if "status" in flaw:
        return web.json_response(ERROR, status=flaw["status"])
    message = {"content": flaw.get("form", "{}").format(a + b), **flaw.get("message", {})}
    choice = {"index": 0, "message": message, "finish_reason": flaw.get("reason", "stop")}
    return web.json_response({"choices": [choice], "usage": usage})


async def health(request):
    return web.Response()


app = web.Application(client_max_size=2**26)
app.router.add_get("/health", health)
app.router.add_post("/v1/chat/completions", chat)
web.run_app(app, host="127.0.0.1", port=port, print=None)
