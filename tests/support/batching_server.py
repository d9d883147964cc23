"""`batching_server.py PORT STEP_TOKENS STEP PER_TOKEN` serves the engine of `batching.py`.

A token is a word. Its clock is its own, so that a busy host does not make its steps longer.
"""

import asyncio
import sys
import time
from contextlib import suppress

from aiohttp import web
from batching import Engine, Request
from scripted_server import send, text_of

port, engine = int(sys.argv[1]), Engine(int(sys.argv[2]), *map(float, sys.argv[3:5]))
has_work, streams = asyncio.Event(), {}


async def steps():
    while await has_work.wait():
        due = time.monotonic()
        while engine.waiting or engine.running:
            seconds, batch = engine.step()
            await asyncio.sleep((due := due + seconds) - time.monotonic())
            for request in batch:
                if request in streams:
                    streams[request].put_nowait("a ")
        has_work.clear()


async def chat(http):
    body = await http.json()
    read = sum(len(text_of(message).split()) for message in body["messages"])
    asked = body.get("max_completion_tokens") or body["max_tokens"]
    usage = {"prompt_tokens": read, "completion_tokens": asked}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"content": "a"}, "finish_reason": "length"}
        return web.json_response({"choices": [choice], "usage": usage})
    engine.waiting.append(request := Request(read, asked))
    streams[request] = asyncio.Queue()
    has_work.set()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(http)
        for _ in range(asked):
            text = await streams[request].get()
            await send(response, choices=[{"index": 0, "delta": {"content": text}}])
        await send(response, choices=[], usage=usage)
    request.unwritten = min(1, request.unwritten)  # Its client may have left.
    del streams[request]
    return response


async def metrics(_):
    series = {
        "num_requests_running": len(engine.running),
        "num_requests_waiting": len(engine.waiting),
        "prompt_tokens_total": engine.read,
        "generation_tokens_total": engine.written,
    }
    return web.Response(text="".join(f"vllm:{name} {value}\n" for name, value in series.items()))


async def running(_):
    task = asyncio.create_task(steps())
    yield
    task.cancel()


app = web.Application(client_max_size=2**26)
app.cleanup_ctx.append(running)
app.router.add_get("/health", metrics)
app.router.add_get("/metrics", metrics)
app.router.add_post("/v1/chat/completions", chat)
web.run_app(app, host="127.0.0.1", port=port, print=None)
