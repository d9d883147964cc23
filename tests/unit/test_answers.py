"""Streams, reasoning blocks and aiperf's records, with no process."""

import json
import tracemalloc

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.runners import releases
from infersweep.runners.clients.aiperf import figures, records
from infersweep.runners.clients.aiperf.live import record_of
from infersweep.runners.clients.aiperf.power import READINGS, read_power
from infersweep.runners.drivers import streams
from infersweep.runners.server.counters import parse


def stream(tokens, counts_each):
    def usage(done):
        return {"prompt_tokens": 9, "completion_tokens": done}

    chunks = [
        {"choices": [{"delta": {"content": "a"}}], "usage": usage(n + 1) if counts_each else None}
        for n in range(tokens)
    ]
    chunks[-1]["choices"][0]["finish_reason"] = "length"
    return [*map(json.dumps, [*chunks, {"choices": [], "usage": usage(tokens)}]), "[DONE]"]


@given(st.integers(1, 20), st.booleans(), st.data())
def test_a_stream_that_is_cut_anywhere_before_its_last_token_does_not_count(tokens, each, data):
    events = stream(tokens, each)
    assert streams.ending(events, tokens) == streams.StreamEnd(None, tokens)
    kept = events[: data.draw(st.integers(0, tokens - 1))]
    torn = events[len(kept)][: data.draw(st.integers(1, 30))]
    for ending in ([], ["[DONE]"], [torn]):
        assert streams.ending([*kept, *ending], tokens).flaw


@given(st.lists(st.one_of(st.text(), st.sampled_from(["1", "[]", '{"choices": 3}', "null"]))))
def test_no_text_is_a_finished_stream(events):
    assert streams.ending(events, 4).flaw


@pytest.mark.parametrize(
    ("words", "first"),
    [([1] * 9, 1), ([10] * 5, 10), ([1, 20, 20], 1), ([3, 1, 1, 1], 1), ([9], 1)],
)
def test_the_tokens_of_the_first_chunk(words, first):
    chunks = [streams.Chunk(at, "word " * n) for at, n in enumerate(words)]
    assert streams.first_chunk_tokens(chunks, sum(words)) == first


@given(st.integers(2, 30), st.integers(0, 30), st.booleans())
def test_every_token_with_no_text_is_timed_and_no_closing_chunk_is(spoken, silent, closes_apart):
    step, written = 20 * 10**6, spoken + silent
    chunks = [streams.Chunk(n * step, "word " * (n < spoken)) for n in range(written)]
    if closes_apart:
        chunks.append(streams.Chunk(chunks[-1].at + 1000, closes=True))
    else:
        chunks[-1] = chunks[-1]._replace(closes=True)
    assert list(streams.silent_tail(chunks, written)) == chunks[spoken:written]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" 4", (None, " 4")),
        ("<think>3?</think>\n\n4", ("3?", "4")),
        ("<think>\n\n</think>4", ("", "4")),
        ("3?</mm:think>4", ("3?", "4")),
        ("[THINK]3?[/THINK]4", ("3?", "4")),
        ("<|channel|>analysis<|message|>3?<|channel|>final<|message|>4", ("3?", "4")),
        ("\n<think>3? Or", ("3? Or", "")),
        ("The tag is <think>.", (None, "The tag is <think>.")),
    ],
)
def test_reasoning_and_answer(text, parts):
    assert streams.split_reasoning(text) == parts


def requests_of(*each):
    """From each request's start and its time to the first token, in seconds, and its gaps in ms."""
    requests = records.Requests()
    for start, ttft, gaps in each:
        values = {"time_to_first_token": ttft * 1000, "request_latency": ttft * 1000 + sum(gaps)}
        values |= {"inter_chunk_latency": gaps, "output_sequence_length": len(gaps) + 1}
        about = {"benchmark_phase": "profiling", "request_start_ns": int(start * 1e9)}
        line = {"metadata": about, "metrics": {k: {"value": v} for k, v in values.items()}}
        requests.add(record_of(line, requests.schedule))
    return requests


@pytest.mark.parametrize(
    ("gaps", "buffered"),
    [
        ([20] * 99, False),
        ([0.8] * 99, False),  # a tiny model on a large GPU
        ([20, 0, 0] * 33, False),  # speculative decoding, with a chunk for each token
        ([0, 0, 20] * 33, False),
        ([0] * 99, True),
        ([0.05] * 40 + [3] + [0.05] * 58, True),
        (([0] * 44 + [900]) * 22, True),  # nginx's 4 KB, for 1,000 tokens
    ],
)
def test_bursts(gaps, buffered):
    assert requests_of((0, 1, gaps)).buffered == buffered


def test_a_slowdown_shows_though_it_holds_few_of_the_requests():
    fast = [(n / 10, 0.1, []) for n in range(100)]
    slow = [(10 + n, 1, []) for n in range(10)]
    assert requests_of(*fast, *slow).over_time("e2el") == [0.1, 0.1, 1, 1]


def test_the_tail_is_exact_and_takes_little_memory():
    gaps = numpy.random.default_rng(0).lognormal(3, 1, (500, 1023))
    # First, since numpy imports modules on its first quantile, and they would be traced too.
    exact = numpy.quantile(gaps, 0.999) / 1000
    tracemalloc.start()
    requests = requests_of()
    for row in gaps:
        requests.latencies["itl"].fromlist(row.tolist())
    tail = figures.latencies(requests)["p99.9_itl"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tail == pytest.approx(exact, rel=1e-5)
    assert peak < 8 * gaps.size  # which is what one copy in doubles would take


@pytest.mark.parametrize(("refresh", "interval"), [(0.4, 0), (30, 30)])
def test_power_is_for_one_gpu_and_a_slow_exporter_shows(tmp_path, refresh, interval):
    readings = (
        {"gpu_uuid": gpu, "timestamp_ns": n * refresh * 10**9}
        | {"telemetry_data": {"nvidia_energy_consumption": n}}
        for n in range(4)
        for gpu in "ab"
    )
    (tmp_path / READINGS).write_text("".join(json.dumps(r) + "\n" for r in readings))
    power = read_power(tmp_path, {"nvidia_average_gpu_power": {"avg": 900, "unit": "W"}})
    assert (power.metrics, power.interval) == ({"avg_power_w": 450, "total_power_w": 900}, interval)


@pytest.mark.parametrize(("value", "busy"), [("1e-05", 1e-05), ("2.0E+1", 20), ("NaN", None)])
def test_any_number_that_prometheus_writes(value, busy):
    assert parse(f"vllm:num_requests_running {value}").busy == busy


@pytest.mark.parametrize(
    ("version", "before"),
    [
        *(
            (old, True)
            for old in ("1.3.1", "v0.19.1-cu130", "1.2.1.post1", "1.3.sqsh", "0.31.0+cpu")
        ),
        *((new, False) for new in ("1.10.0", "1.4.0.dev20260730", "1.4.0rc1", "nightly", None)),
    ],
)
def test_releases_are_ordered(version, before):
    assert releases.before(version, "1.4") == before
