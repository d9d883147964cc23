"""Takes the place of `client_python`, for tests in which the load itself does not matter.

The real aiperf takes seconds to import. This sends a closed loop of fixed load with threads, under
the driver's own window, and leaves aiperf's files. Whatever else it is asked goes to real Python.
"""

import argparse
import http.client
import itertools
import json
import os
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

sys.path.append(str(Path(__file__).parents[2] / "runners/drivers"))
import standby
import window

NO_JUDGE = SimpleNamespace(unsettled=lambda _: 0, is_precise=lambda _: False)


def options(argv):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("isl", "osl", "concurrency", "random-seed", "request-count"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--benchmark-duration", type=float)
    parser.add_argument("--url", type=urlsplit)
    parser.add_argument("--model")
    parser.add_argument("--extra-inputs", type=json.loads, default={})
    parser.add_argument(window.OPTION, type=json.loads, dest="window", required=True)
    return parser.parse_known_args(argv)[0]


def ask(args, number):
    """The request's record."""
    prompt = " ".join([f"{args.random_seed}.{number}"] * args.isl)
    body = {"model": args.model, "messages": [{"role": "user", "content": prompt}], "stream": True}
    body |= {"max_completion_tokens": args.osl, **args.extra_inputs}
    about = {"session_num": number, "benchmark_phase": "profiling"}
    about["request_start_ns"], times, usage = time.time_ns(), [], {}
    try:
        connection = http.client.HTTPConnection(args.url.netloc)
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(body), {"User-Agent": "aiperf"}
        )
        if (response := connection.getresponse()).status != 200:
            raise http.client.HTTPException(response.read().decode())
        for chunk in (json.loads(line[6:]) for line in response if line.startswith(b"data: {")):
            times += [(time.time_ns() - about["request_start_ns"]) / 1e6] * len(chunk["choices"])
            usage = chunk.get("usage") or usage
        written = usage["completion_tokens"]
    except (OSError, http.client.HTTPException, KeyError) as error:
        return {"metadata": about | {"request_end_ns": 0}, "error": {"message": repr(error)}}
    values = {
        "time_to_first_token": times[0],
        "request_latency": times[-1],
        "inter_token_latency": (times[-1] - times[0]) / max(1, written - 1),
        "inter_chunk_latency": [b - a for a, b in itertools.pairwise(times)],
        "input_sequence_length": usage["prompt_tokens"],
        "output_sequence_length": written,
    }
    if cached := usage.get("prompt_tokens_details"):
        values["usage_prompt_cache_read_tokens"] = cached["cached_tokens"]
    metrics = {name: {"value": value} for name, value in values.items()}
    return {"metadata": about | {"request_end_ns": time.time_ns()}, "metrics": metrics}


def run(argv):
    args, lock = options(argv), threading.Lock()
    ends = {"requests": args.request_count, "seconds": args.benchmark_duration}
    measured = window.Window(window.WindowPlan(**args.window["plan"], **ends), NO_JUDGE)

    def append(name, entry):
        with Path(name).open("a") as file:
            print(json.dumps(entry, separators=(",", ":")), file=file)

    def user():
        while measured.last is None:
            with lock:
                number = measured.sent
                measured.send(time.time())
                if measured.first == number:
                    append(window.LEDGER, {"first": number, "opens": measured.opens})
            record = ask(args, number)
            with lock:
                append("profile_export.jsonl", record)
                measured.end(number, time.time(), {})

    print("AIPerf System is PROFILING", flush=True)
    users = [threading.Thread(target=user) for _ in range(args.concurrency)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in users:
            step(thread)
    append(window.LEDGER, {x: getattr(measured, x) for x in ("first", "last", "opens", "closes")})
    append(standby.STRAIN, {"time": time.time(), "judged": True})
    append("profile_export_aiperf.json", {"aiperf_version": "stand-in"})


del sys.argv[0]
if sys.argv[0].endswith("run_aiperf.py") and '"fixed": true' in sys.argv[-1]:
    standby.main(lambda _: None, run)
elif not (sys.argv[1] == "--check" and "--isl" in sys.argv):
    os.execv(sys.executable, [sys.executable, *sys.argv])
