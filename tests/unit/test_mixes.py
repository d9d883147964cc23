"""Mixes, conversations, distributions and whole requests, with no server behind them."""

import base64
import statistics
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.monitor.judging.criteria import breach
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.search.early_stop import EarlyVerdict
from infersweep.runners.clients.aiperf.live import Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange
from infersweep.runners.drivers.mixes import STRATA, ClassScript, Dealer, LoadScript, Ticket
from infersweep.runners.drivers.precision import PrecisionJudge
from support.project import ROOT
from support.runs import write_run
from support.traffic import TRACES, lines

CHAT = {"type": "fixed", "isl": 1000, "osl": 100}
WORKLOADS = {
    "chat": CHAT,
    "long": {**CHAT, "isl": 8000},
    "prod": {"type": "mix", "of": {"chat": "90%", "long": "10%"}},
}
RECIPE = {"version": 1, "name": "r", "model": "a/b", "engine": "vllm", "workloads": WORKLOADS}
RECIPE["topologies"] = [{"shape": "agg", "concurrency": [2, 4]}]


def points(**keys):
    jobs = infersweep.plan(RECIPE | keys).jobs
    return {p.workload: (job, p) for job in jobs for p in reversed(job.points)}


def alone(**keys):
    return points(workloads={"w": keys})["w"]


def context_of(job):
    return job.server.processes[0].flags().get("--max-model-len")


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 6)), min_size=2, max_size=4),
    st.integers(),
)
def test_each_class_gets_its_share_of_the_requests(classes, seed):
    total = sum(weight for weight, _ in classes)
    parts = [ClassScript(share=weight / total, turns=turns) for weight, turns in classes]
    dealer, sent = Dealer(LoadScript(parts=parts, seed=seed, requests=400)), Counter()
    while sent.total() < 400:
        ticket = dealer.deal()
        assert Ticket.of(ticket.session()) == ticket
        dealer.count(ticket, turns := dealer.turns_of(ticket))
        sent[ticket.number] += turns
    for number, part in enumerate(parts):
        assert sent[number] <= part.share * (sent.total() + 100) + part.turns


def test_rare_requests_sometimes_come_close_together_as_they_do_in_production():
    dealer = Dealer(LoadScript(parts=[ClassScript(share=0.95), ClassScript(share=0.05)], seed=1))
    rare = []
    for number in range(4000):
        dealer.count(ticket := dealer.deal(), 1)
        rare += [number] * ticket.number
    gaps = [b - a for a, b in zip(rare, rare[1:], strict=False)]  # noqa: RUF007
    assert (len(rare), min(gaps), max(gaps) > 40) == (pytest.approx(200, abs=3), 1, True)


def test_staggered_users_begin_at_every_turn_and_rest_for_different_times():
    script = LoadScript(parts=[ClassScript(turns=6, pause=5)], seed=0, staggered=60, rest=True)
    dealer = Dealer(script)
    tickets = [dealer.deal() for _ in range(120)]
    first = Counter(map(dealer.turns_of, tickets[:60]))
    assert sorted(first) == [1, 2, 3, 4, 5, 6] and max(first.values()) <= 12
    assert set(map(dealer.turns_of, tickets[60:])) == {6}
    rests = list(map(script.rest_before, tickets))
    assert (statistics.mean(rests), len(set(rests))) == (pytest.approx(5, rel=0.02), 120)


@pytest.mark.parametrize(
    ("typed", "median", "p99", "mean"),
    [
        ("100..300", 200, 298, 200),
        ({"min": 100, "max": 300}, 200, 298, 200),
        ({"mean": 1000, "stddev": 100}, 1000, 1233, 1000),
        ({"mean": 1000, "stddev": 100, "max": 1000}, 1000, 1000, 960),
        ({"median": 500, "p99": 8000}, 500, 8000, 1007),
        ({"mean": 600, "median": 500}, 500, 2037, 600),
        ({"100": "70%", "4000": "30%"}, 100, 4000, 1270),
    ],
)
def test_a_distribution_has_the_figures_that_were_typed(typed, median, p99, mean):
    job, point = alone(**CHAT | {"isl": typed})
    lengths = point.load.inputs
    assert (lengths.at(0.5), lengths.at(0.99)) == pytest.approx((median, p99), rel=0.005)
    drawn = [lengths.of_request(number, "seed") for number in range(100 * STRATA)]
    assert (point.load.isl, statistics.mean(drawn)) == pytest.approx((mean, mean), rel=0.03)
    assert max(drawn) + 100 < int(context_of(job)) == lengths.most + 100 + 256


def test_a_conversation_is_served_with_room_for_its_history():
    job, point = alone(**CHAT, turns=4, think_time="500ms")
    assert (point.load.think_seconds, point.criteria.longest) == (0.5, (4300, 100))
    assert 4400 + 256 < int(context_of(job)) < 5000
    assert alone(**CHAT, turns=1)[1].id == alone(**CHAT)[1].id


@pytest.mark.parametrize(
    ("workloads", "said"),
    [
        ({"prod": {"type": "mix", "of": {"chat": "70%", "long": "20%"}}}, "add up to 100%"),
        ({"prod": {"type": "mix", "of": {"caht": 1}}}, "did you mean `chat`"),
        ({"prod": {"type": "mix", "of": ["chat"]}}, "a weight for each"),
        ({"prod": {"type": "mix", "of": {"chat": -1}}}, "is no weight"),
        ({"all": {"type": "mix", "of": {"prod": 1}}}, "is a mix itself"),
        ({"long": {"type": "replay", "trace": str(ROOT / "recipes/traces/demo")}}, "no WEKA"),
        ({"chat": CHAT | {"think_time": "5s"}}, "add `turns`"),
        ({"chat": CHAT | {"turns": 2, "think_time": True}}, "write it like 5s"),
        ({"chat": CHAT | {"isl": "9..3"}}, "runs backwards"),
        ({"chat": CHAT | {"isl": {"mean": 9}}}, "no distribution"),
        ({"chat": CHAT | {"isl": {"median": 9, "p99": 3}}}, "below `median`"),
        ({"chat": CHAT | {"isl": "3..9", "range_ratio": 0.8}}, "a distribution already"),
    ],
)
def test_what_cannot_be_sent_is_refused(workloads, said):
    with pytest.raises(infersweep.InputError, match=said):
        points(workloads=WORKLOADS | workloads)


def test_a_mix_takes_one_trace(project):
    trace = {"type": "replay", "trace": str(project.write("t.csv", TRACES["azure.csv"]))}
    assert "prod" in points(workloads=WORKLOADS | {"long": trace})
    with pytest.raises(infersweep.InputError, match="takes one trace"):
        points(workloads=WORKLOADS | {"chat": trace, "long": trace})


def test_a_mix_is_the_same_however_its_members_run_alone_and_follows_their_matrix():
    usual = points()["prod"][1]
    assert points(workloads=WORKLOADS | {"chat": CHAT | {"duration": 9}})["prod"][1].id == usual.id
    jobs = infersweep.plan(RECIPE | {"matrix": {"workloads.long.isl": [4000, 8000]}}).jobs
    names = [at for job in jobs for p in job.points for at in p.coordinates if p.concurrency == 2]
    assert Counter(at.workload for at in names) == {"chat": 1, "long": 2, "prod": 2}
    assert {at.server for at in names} == {"agg tp1"}


def test_a_target_on_a_class_holds_for_that_workload_alone_too_and_for_no_other():
    planned = points(target=["chat.p99_ttft<2s", "median_intvty>5"])
    held = {name: job.names_of(point)[0][1].targets for name, (job, point) in planned.items()}
    assert {name: [x.metric for x in own] for name, own in held.items()} == {
        "chat": ["p99_ttft", "median_intvty"],
        "long": ["median_intvty"],
        "prod": ["chat.p99_ttft", "median_intvty"],
    }
    assert planned["prod"][1].load.tail_requests * 0.9 > 299 > planned["long"][1].load.tail_requests
    assert parse_target("Qwen 2.5.P99.9_TTFT < 2S").metric == "Qwen 2.5.p99.9_ttft"
    with pytest.raises(infersweep.InputError, match="did you mean `chat`"):
        points(target="caht.p99_ttft<2s")


SOUND = {"requests": 1000, "failed_requests": 0, "mean_isl": 1700, "mean_osl": 100}
SOUND |= {"chat.requests": 900, "chat.mean_isl": 1010, "long.requests": 100, "long.mean_isl": 8010}


@pytest.mark.parametrize(
    ("metrics", "fault", "is_of_a_class"),
    [
        ({}, None, False),
        ({"failed_requests": 5, "long.failed_requests": 5}, "request_errors", True),
        ({"long.mean_isl": 4096}, "length_mismatch", True),
        ({"long.mean_osl": 50, "long.osl_error_pct": -50}, "length_mismatch", True),
        ({"long.cache_hit_rate": 0.2, "cache_hit_rate": 0.05}, "warm_cache", True),
        ({"cache_hit_rate": 0.3}, "warm_cache", False),
    ],
)
def test_each_class_is_checked_as_it_would_be_alone(metrics, fault, is_of_a_class):
    failure = breach(points()["prod"][1], SOUND | metrics)
    assert (failure and failure.fault) == fault
    assert bool(failure and "the class long" in failure.message) == is_of_a_class


def test_a_conversation_may_hit_its_history_and_no_more():
    _, point = alone(**CHAT, turns=3)
    metrics = {"requests": 9, "mean_isl": 2100, "theoretical_cache_hit_rate": 0.5}
    assert not breach(point, metrics | {"cache_hit_rate": 0.5})
    assert breach(point, metrics | {"cache_hit_rate": 0.9}).fault == "warm_cache"


def test_a_point_ends_early_or_is_given_up_by_the_class_that_a_target_names():
    """Every tenth request is a long one, and slow to begin."""
    kinds = [int(number % 10 == 0) for number in range(400)]
    columns = {"start": range(400), "class": kinds, "ttft": [0.1 + 3 * x for x in kinds]}
    columns |= {"tokens": [9] * 400, "tpot": [0.1] * 400, "e2el": [4] * 400}
    for number, is_decided in ((0, True), (1, False)):  # 40 requests cannot show a p99.
        classes = [{"targets": {}, "goodput": {}}] * 2
        classes[number] = {"targets": {"p99_ttft": [5]}, "goodput": {}}
        judge = PrecisionJudge(users=4, precision=0.03, classes=classes)
        assert judge.is_precise(columns) == is_decided

    names = ("chat", "long")
    timings = [Timing(n, n, 9, {"ttft": 0.1 + 3 * x}, n, names[x]) for n, x in enumerate(kinds)]
    for name in names:
        whole = EarlyVerdict(4, 1, 500, [parse_target(f"{name}.p90_ttft<1s")], {}, even=False)
        whole = replace(
            whole, classes={x: replace(whole, planned=50) for x in ["long"]} | {"chat": whole}
        )
        assert bool(whole.hopeless(timings, MeasuredRange())) == (name == "long")


def test_the_gate_and_the_best_point_go_by_classes(project):
    def run(name, tail):
        def measure(_, point):
            whole = {"tput_per_gpu": 100 * point.concurrency, "median_intvty": 10}
            own = {"chat.requests": 400, "chat.p99_ttft": tail * point.concurrency}
            return whole | (own if point.workload == "prod" else {"p99_ttft": 0.1})

        sweep = plan_sweep(SweepOptions([RECIPE | {"repeats": 3}]))
        return write_run(project.folder / name, sweep.cluster, sweep.jobs, measure).path

    before, after = run("a", 0.4), run("b", 1.6)
    assert {x.metric for x in infersweep.compare(before, after).regressions} == {"chat.p99_ttft"}
    nights = [run(f"n{n}", 0.4 if n < 6 else 1.6) for n in range(9)]
    assert {x.metric for x in infersweep.trend(nights).changes} == {"chat.p99_ttft"}
    exported = project.write(
        "x.json", project.cli("results", before, "--format", "inferencex").stdout
    )
    for source in (before, exported):
        best = {
            r["workload"]: r for r in infersweep.report(source).best("chat.p99_ttft<1s").values()
        }
        assert {name: r["concurrency"] for name, r in best.items()} == {
            "chat": 4,
            "long": 4,
            "prod": 2,
        }
        assert best["prod"]["classes"]["chat"] == {"requests": 400, "p99_ttft": 0.8}
        assert "chat.requests" not in best["prod"]["metrics"]
    with pytest.raises(infersweep.InputError, match="no workload or class"):
        infersweep.report(before).best("caht.p99_ttft<1s")


def of_prompts(project, *entries, **keys):
    return alone(type="prompts", file=str(project.write("p.jsonl", lines(*entries))), **keys)


def test_an_image_does_not_count_as_its_text(project):
    url = "data:image/png;base64," + base64.b64encode(bytes(500_000)).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
    entry = {"messages": [{"role": "user", "content": content}], "max_tokens": 50}
    job, point = of_prompts(project, entry)
    assert 4096 < int(context_of(job)) < 4600 and sum(point.criteria.longest) < 100
    job, _ = alone(type="replay", trace=str(project.folder / "p.jsonl"))
    assert int(context_of(job)) < 4600


def test_with_no_osl_the_model_ends_its_answers_in_its_own_context(project):
    job, point = of_prompts(project, {"prompt": "a"}, {"prompt": "b", "max_tokens": 9})
    assert (context_of(job), point.load.body, point.criteria.exact_length) == (None, {}, False)
    _, point = alone(**CHAT, body={"response_format": {"type": "json_object"}})
    assert "ignore_eos" not in point.load.body


def test_lines_with_a_class_are_one_mix_in_every_format(project):
    entries = [{"prompt": "a", "class": "x", "max_tokens": 9}] * 3 + [{"prompt": "b"}]
    _, point = of_prompts(project, *entries, osl=4)
    assert [(x.name, x.share) for x in point.load.classes] == [("other", 0.25), ("x", 0.75)]
    table = project.write("p.csv", "Prompt;Class;Max tokens\r\n" + "a;x;9\r\n" * 3 + "b;;\r\n")
    assert alone(type="prompts", file=str(table), osl=4)[1].id == point.id
    batch = ({"custom_id": "1", "body": entry} for entry in entries)
    assert of_prompts(project, *batch, osl=4)[1].id == point.id


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ({"max_tokens": "many"}, "a number of tokens"),
        ({"class": ["a"]}, "is one name"),
        ({"image": "gone.png"}, "No such file"),
        ({"image": "p.jsonl"}, "is no image"),
    ],
)
def test_a_bad_line_is_named(project, field, said):
    with pytest.raises(infersweep.InputError, match=rf"p\.jsonl:2: .*{said}"):
        of_prompts(project, {"prompt": "a"}, {"prompt": "b", **field})


def test_sglang_is_asked_for_an_adapter_after_its_model_and_a_lines_model_is_linted(project):
    file = project.write(
        "p.jsonl", lines({"prompt": "a", "model": "x"}, {"prompt": "b", "model": "y"})
    )
    keys = {"workloads": {"w": {"type": "prompts", "file": str(file), "osl": 4}}}
    plan = infersweep.plan(RECIPE | keys | {"engine": "sglang", "args": {"lora-paths": ["x=/x"]}})
    assert plan.jobs[0].destination("").adapter_prefix == "a/b:"
    assert [(each.rule, each.line) for each in plan.findings] == [("adapter-unknown", 2)]


def test_a_class_is_one_however_its_name_is_spelt(project):
    names = ("Café", "CAFE\u0301", " café ", "RAG")
    _, point = of_prompts(project, *({"prompt": "x", "class": name} for name in names))
    assert {each.name: each.share for each in point.load.classes} == {"Café": 0.75, "RAG": 0.25}
