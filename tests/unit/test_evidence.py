"""From the text of the workers' metrics to figures, notes and faults."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.monitor.judging.evidence import weigh
from infersweep.runners.server import gauges
from infersweep.runners.server.counters import Counters, parse


def vllm(computed=0, received=0, hits=0):
    by_source = {
        "local_compute": computed,
        "external_kv_transfer": received,
        "local_cache_hit": hits,
    }
    total = computed + received + hits
    lines = [
        f'vllm:prompt_tokens_by_source_total{{source="{s}"}} {n}' for s, n in by_source.items()
    ]
    lines += [
        f'vllm:prompt_tokens_total{{engine="0",model_name="a b}} 7"}} {total}',
        "vllm:prompt_tokens_created 1.7e+09",
        'vllm:prompt_tokens_by_source_created{source="external_kv_transfer"} 1.7e+09',
        f"vllm:prefix_cache_queries_total {total}",
        f"vllm:prefix_cache_hits_total {hits}",
    ]
    return parse("\n".join(lines))


def since_the_start(**roles):
    after = {r: {f"{r}-{i}": got for i, got in enumerate(each)} for r, each in roles.items()}
    before = {r: dict.fromkeys(each, Counters(reports=True)) for r, each in after.items()}
    return weigh(before, after)


def test_only_what_grew_during_the_point_counts():
    before = {"prefill": {"p": vllm(100, hits=900)}, "decode": {"d": vllm(1000)}}
    after = {"prefill": {"p": vllm(190, hits=910)}, "decode": {"d": vllm(1005, 80, 15)}}
    shown = weigh(before, after)
    assert shown.metrics == {"cache_hit_rate": 0.1, "kv_transfer_rate": 0.8}
    assert (shown.notes, shown.failure) == ((), None)


def test_a_prefill_worker_whose_cache_is_off_has_no_hits():
    off = parse("vllm:prompt_tokens_total 100\nvllm:prefix_cache_queries_total 0\n")
    assert since_the_start(prefill=[off], decode=[vllm(1, 99)]).metrics["cache_hit_rate"] == 0


def test_one_decode_worker_that_received_nothing_fails_the_point():
    shown = since_the_start(prefill=[vllm(200)], decode=[vllm(1, 99), vllm(100)])
    assert (shown.failure.fault, shown.failure.message[:8]) == ("kv_transfer", "decode-1")


def test_an_idle_worker_leaves_a_note_and_no_fault():
    shown = since_the_start(prefill=[vllm(200)], decode=[vllm(2, 198), vllm()])
    starved = Note(NoteCode.STARVED_WORKER, "decode-1 got 0% of the decode workers' load")
    assert (shown.notes, shown.failure) == ((starved,), None)


def test_a_worker_that_was_not_read_before_gives_no_figure():
    shown = weigh({"agg": {"agg-0": Counters()}}, {"agg": {"agg-0": vllm(1, hits=99)}})
    assert (shown.metrics, shown.notes[0].text[:21]) == ({}, "no metrics from agg-0")


@pytest.mark.parametrize(
    "queue", ["running", "queue", "prefill_inflight_queue", "decode_transfer_queue"]
)
def test_sglang_is_busy_while_any_of_its_queues_is(queue):
    text = f'sglang:num_{queue}_reqs{{tp_rank="0"}} 2.0\nsglang:prompt_tokens_total 50.0\n'
    assert parse(text) == Counters(busy=2, work=50, looked_up=50, cached=0, reports=True)


def test_earlier_vllm_counts_transfers_as_hits_of_an_external_cache():
    got = parse("vllm:prompt_tokens_total 100\nvllm:external_prefix_cache_hits_total 96\n")
    assert since_the_start(decode=[got]).metrics == {"kv_transfer_rate": 0.96}


@given(st.lists(st.text('vlm:_{}"=, 1e\\#').map("vllm:".__add__)))
def test_no_text_makes_the_parser_fail(lines):
    assert parse("\n".join(lines)).busy is None


@given(st.lists(st.tuples(*[st.integers(0, 10**9)] * 3), min_size=1, max_size=5))
def test_a_point_fails_exactly_when_a_decode_worker_computed_all_that_it_was_given(workers):
    shown = since_the_start(decode=[vllm(*each) for each in workers])
    assert 0 <= shown.metrics.get("kv_transfer_rate", 0) <= 1
    assert bool(shown.failure) == any(sum(each) and not each[1] for each in workers)


def test_what_comes_from_an_offloaded_cache_is_a_hit_except_on_a_decode_worker():
    assert since_the_start(agg=[vllm(10, 70, 20)]).metrics["cache_hit_rate"] == 0.9
    page = "vllm:prefix_cache_hits_total 20\nvllm:external_prefix_cache_hits_total 70"
    assert [gauges.parse(page, decodes).cached for decodes in (False, True)] == [90, 20]


def test_sglangs_ranks_and_priorities_count_a_request_once():
    ranks = [f'dp_rank="{dp}",tp_rank="{4 * dp + tp}"' for dp in range(2) for tp in range(4)]
    page = [f"sglang:num_retracted_requests_total{{{rank}}} 5" for rank in ranks]
    page += [f'sglang:num_queue_reqs{{priority="{x}"}} {n}' for x, n in (("", 3), (0, 1), (9, 2))]
    read = gauges.parse("\n".join(page))
    assert (read.preemptions, read.waiting) == (10, 3)
