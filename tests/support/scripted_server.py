"""An OpenAI-compatible server of known timing and accuracy, which can be told to misbehave.

A token is a word. A question of the form "What is A plus B?" is answered, wrongly when A is
a multiple of --wrong-every. Anything else gets as many tokens as were asked for.
"""

import argparse
import asyncio
import itertools
import json
import mmap
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aiohttp import web


def options():
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("--host", default="127.0.0.1")
    add("--port", type=int, required=True)
    add("--ttft", type=float, default=0.0)
    add("--ttft-each", type=float, default=0.0, help="more for each token of the prompt")
    add("--adapters", nargs="+", help="refuse any other model than these and scripted/model")
    add("--tpot", type=float, default=os.environ.get("SCRIPTED_TPOT", "0"))
    add("--tpot-each", type=float, default=0.0, help="more for each of aiperf's being answered")
    add("--slow-after", type=int, help="take twice as long after so many of aiperf's requests")
    add("--bundle", type=int, default=1, help="tokens in each chunk after the first")
    add("--slots", type=int, default=10**6, help="answer so many at once, and queue the rest")
    add("--served", type=Path, help="append here when each of aiperf's came, began and ended")
    add("--journal", type=Path, help="append every request's body here")
    add("--pids", type=Path, help="append this process's id, and its children's, here")
    add("--key-env", help="the variable that holds the key that requests must carry")
    add("--wrong-every", type=int)
    add("--null-content", action="store_true")
    add("--fail-every", type=int, help="answer every Nth streamed request with HTTP 500")
    add("--max-context", type=int)
    add("--hold-from", type=int, help="never answer once this many requests are in flight")
    add("--crash-from", type=int, help="exit once this many requests are in flight")
    add("--crash-at-start", action="store_true")
    add("--last-words", default="the scripted server gives up")
    add("--never-healthy", action="store_true")
    add("--never-completes", action="store_true")
    add("--stubborn", action="store_true", help="ignore SIGTERM, and leave a daemon behind")
    add(
        "--stale-gauge", action="store_true", help="count aiperf's last request until another comes"
    )
    add("--closes-port", action="store_true", help="at aiperf's first request, and live on")
    add("--exit-status", type=int, default=3)
    add("--say", help="log this at the start, or with --say-from under load")
    add("--say-from", type=int)
    add("--crash-once", type=Path, help="exit once this file has a second line")
    add("--gateway", action="store_true", help="refuse long requests as a proxy does")
    add("--thinks", choices=["always", "never"], help="default: as the request asks")
    add("--flawed-starts", type=int, help="behave from the start after these, going by --pids")
    add("--slow-start", type=int, help="take five times as long in this start, going by --pids")
    add("--model", help="load it from the hub, and compile a kernel unless that is in the cache")
    add("--hogs", type=int, help="have a child take so many megabytes, and exit after it")
    add("--start-after", type=float, default=0.0, help="as if a model were loading")
    add("--times", type=Path, help="append here when it was ready, was asked, and died")
    add("--received", type=float, help="count its work, and this share of it as KV from elsewhere")
    add("--buckets", type=int, default=0, help="so many more lines of metrics, as an engine has")
    add("--no-metrics", action="store_true")
    add("--resets", action="store_true", help="have vLLM's route to reset the cache")
    add(
        "--traces-after",
        type=int,
        help="have vLLM's profiler, which is done after so many requests",
    )
    add("--logs-polls", action="store_true")
    add("--litters", type=Path, help="leave this file mapped, and one in its temporary folder")
    args = parser.parse_known_args()[0]
    if args.flawed_starts and args.pids.exists() and len(lines_of(args.pids)) >= args.flawed_starts:
        args.hold_from = args.crash_from = args.say = args.say_from = None
    if args.slow_start and args.pids.exists() and len(lines_of(args.pids)) + 1 == args.slow_start:
        args.ttft, args.tpot = 5 * args.ttft, 5 * args.tpot
    return args


def lines_of(path):
    return path.read_text().splitlines()


def note(args, event):
    if args.times:
        with args.times.open("a") as file:
            print(json.dumps([event, time.time()]), file=file)


class Server:
    def __init__(self, args):
        self.args = args
        self.in_flight = self.loads = self.streamed = self.read = 0
        self.is_stale = self.profiling = False
        self.slots = asyncio.Semaphore(args.slots)
        self.held = args.never_completes

    async def health(self, request):
        if self.args.logs_polls:
            print('INFO: 127.0.0.1:5 - "GET /health HTTP/1.1" 503 Service Unavailable', flush=True)
        return web.Response(status=503 if self.args.never_healthy else 200)

    async def metrics(self, request):
        waiting = max(0, self.in_flight - self.args.slots)
        running = self.in_flight - waiting + self.is_stale
        name = "vllm:num_requests_running"
        lines = [f"# TYPE {name} gauge", f'{name}{{engine="0"}} {running}']
        lines.append(f"vllm:num_requests_waiting {waiting}")
        bucket = 'vllm:e2e_request_latency_seconds_bucket{{engine="0",le="{}",model_name="m"}} 1.0'
        lines += map(bucket.format, range(self.args.buckets))
        if (share := self.args.received) is not None:
            lines.append(f"vllm:prompt_tokens_total {self.read}")
            for source, part in (("external_kv_transfer", share), ("local_compute", 1 - share)):
                series = f'vllm:prompt_tokens_by_source_total{{source="{source}"}}'
                lines.append(f"{series} {self.read * part}")
        return web.Response(
            text="\n".join(lines) + "\n", status=404 if self.args.no_metrics else 200
        )

    async def reset(self, request):
        print("reset the cache", flush=True)
        return web.json_response({"success": True})

    async def profile(self, request):
        self.profiling = request.path == "/start_profile"
        return web.Response()

    async def chat(self, request):
        args = self.args
        note(args, "asked")
        key = args.key_env and os.environ[args.key_env]
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            sent = request.headers.get("Authorization")
            return web.json_response({"error": f"bad key: {sent}"}, status=401)
        body = await request.json()
        if args.closes_port and is_load(request):
            os.execvp("sleep", ["sleep", "infinity"])
        if args.adapters and body["model"] not in (*args.adapters, "scripted/model"):
            return web.json_response({"error": f"{body['model']} does not exist"}, status=404)
        self.in_flight += 1
        self.loads += is_load(request)
        # A probe that overlaps a request at concurrency 1 must not set a flaw off.
        at_once = max(1, self.loads)
        try:
            if args.journal:
                with args.journal.open("a") as journal:
                    print(json.dumps({**body, "load": is_load(request)}), file=journal)
            if args.say_from and at_once >= args.say_from:
                print(args.say, flush=True)
            if args.crash_from and at_once >= args.crash_from:
                die(args)
            self.held |= bool(args.hold_from and at_once >= args.hold_from)
            if self.held:
                print("holding a request", flush=True)
                await asyncio.Event().wait()
            request["came"] = time.time()
            async with self.slots:
                if request.transport is None:  # Its client has left.
                    return web.Response(status=499)
                response = await self.answer(request, body)
            if args.served and is_load(request):
                with args.served.open("a") as file:
                    times = {key: request.get(key) for key in ("came", "began")}
                    told = {"ended": time.time(), "user": body.get("user")}
                    print(json.dumps(times | told), file=file)
            return response
        finally:
            self.in_flight -= 1
            self.loads -= is_load(request)
            self.is_stale = args.stale_gauge and is_load(request)

    async def answer(self, request, body):
        args = self.args
        prompt = " ".join(text_of(message) for message in body["messages"])
        asked = body.get("max_completion_tokens") or body.get("max_tokens") or 16
        flaw = body.get("flaw", {})
        read = len(prompt.split()) * flaw.get("inflate", 1)
        self.read += read
        written = min(asked, flaw.get("max_output", asked))
        usage = {"prompt_tokens": read, "completion_tokens": written}
        usage["total_tokens"] = read + written
        usage["prompt_tokens_details"] = {"cached_tokens": int(read * flaw.get("cached", 0))}
        if flaw.get("no_cache_figure"):
            del usage["prompt_tokens_details"]
        if args.max_context and read + asked > args.max_context:
            if args.gateway:
                text = "{'error': longer than the specified maximum sequence length"
                return web.Response(text=text, status=400)
            error = f"This model's maximum context length is {args.max_context} tokens"
            return web.json_response({"error": error}, status=400)
        if not body.get("stream"):
            message = {"role": "assistant", "content": self.solve(prompt)}
            asked_to = body.get("chat_template_kwargs", {}).get("thinking")
            if args.thinks == "always" or (asked_to and args.thinks != "never"):
                message["reasoning_content"] = "Let me see."
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": usage})

        self.streamed += (measured := is_load(request))
        if self.profiling and self.streamed == args.traces_after:
            Path(os.environ["TRACE_FILE"]).write_text("a trace")
        if args.fail_every and measured and self.streamed % args.fail_every == 0:
            return web.json_response({"error": "scripted failure"}, status=500)
        due = time.monotonic() + args.ttft + args.ttft_each * read
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        is_probe = not measured and "max_completion_tokens" not in body
        for index in range(0, 1 if is_probe else written, args.bundle):
            await asyncio.sleep(due - time.monotonic())
            due += args.bundle * self.tpot()
            request.setdefault("began", time.time())
            text = "the " * (args.bundle if index else 1)
            await send(response, choices=[{"index": 0, "delta": {"content": text}}])
        await send(response, choices=[], usage=usage)
        await response.write(b"data: [DONE]\n\n")
        return response

    def tpot(self):
        args = self.args
        slow = args.slow_after is not None and self.streamed > args.slow_after
        return (1 + slow) * (args.tpot + args.tpot_each * min(self.loads, args.slots))

    def solve(self, prompt):
        sums = re.findall(r"What is (\d+) plus (\d+)\?", prompt)
        if not sums:
            return "#### 18"
        if self.args.null_content:
            return None
        a, b = map(int, sums[-1])
        return str(a + b + bool(self.args.wrong_every and a % self.args.wrong_every == 0))


def is_load(request):
    return request.headers["User-Agent"].startswith("aiperf")


def text_of(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else " ".join(x.get("text", "") for x in content)


async def send(response, **chunk):
    chunk["object"] = "chat.completion.chunk"
    await response.write(f"data: {json.dumps(chunk)}\n\n".encode())


def die(args):
    note(args, "died")
    print(args.last_words, flush=True)
    os._exit(args.exit_status)


def load(model):
    from huggingface_hub import hf_hub_download

    print("loaded", Path(hf_hub_download(model, "model.safetensors")).stat().st_size, flush=True)
    if folder := os.environ.get("TRITON_CACHE_DIR"):
        print(
            "warm" if (kernel := Path(folder, "kernel")).exists() else "cold", "start", flush=True
        )
        kernel.parent.mkdir(exist_ok=True)
        kernel.touch()


def main():
    args = options()
    pids = [os.getpid()]
    if args.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        daemon = [sys.executable, "-c", "import signal; signal.pause()"]
        pids.append(subprocess.Popen(daemon, start_new_session=True).pid)
    if args.say and not args.say_from:
        print(args.say, flush=True)
    if args.pids:
        with args.pids.open("a") as file:
            print(*pids, file=file)
    seen = {k: v for k, v in os.environ.items() if k.startswith("SHOW_") or "VISIBLE_DEV" in k}
    argv = [b for a, b in itertools.pairwise(sys.argv) if a not in ("--say", "--last-words")]
    print("started:", json.dumps({"argv": argv, "env": seen}), flush=True)
    while args.crash_once and len(lines_of(args.crash_once)) < 2:
        time.sleep(0.05)
    if args.crash_at_start or args.crash_once:
        die(args)
    if args.model:
        load(args.model)
    if args.hogs:
        subprocess.run([sys.executable, "-c", f"b'x' * {args.hogs} * 2**20"])
        die(args)
    server = Server(args)
    app = web.Application(client_max_size=2**26)
    app.router.add_get("/health", server.health)
    app.router.add_get("/metrics", server.metrics)
    app.router.add_post("/v1/chat/completions", server.chat)
    if args.resets:
        app.router.add_post("/reset_prefix_cache", server.reset)
    if args.traces_after:
        app.router.add_post("/{verb}_profile", server.profile)
    if args.litters:
        args.litters.write_bytes(b"held")
        with args.litters.open("r+b") as file:
            server.memory = mmap.mmap(file.fileno(), 0)
        print("temporary file:", tempfile.mkstemp()[1], flush=True)
    time.sleep(args.start_after)
    note(args, "ready")
    web.run_app(app, host=args.host, port=args.port, print=None, handle_signals=False)


if __name__ == "__main__":
    main()
