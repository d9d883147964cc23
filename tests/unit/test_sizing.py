"""When a part of a point's load is enough."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.search.sizing import Sizer
from infersweep.runners.clients.aiperf_live import Timing

USERS, TOKENS = 8, 100


def sizer(*targets, planned=80, even=True, goodput=None):
    return Sizer(USERS, 2, planned, tuple(map(parse_target, targets)), goodput or {}, even)


def rounds(paces, warmup=0, ttft=lambda n: 0.1):
    """All users ask at once in each round, and the server has one of `paces` in each."""
    timings, now = [], 0
    for number, tpot in enumerate(paces):
        e2el = ttft(number) + TOKENS * tpot
        latencies = {"ttft": ttft(number), "tpot": tpot, "e2el": e2el}
        timings += [Timing(now, now + e2el, 2 * TOKENS, latencies, number < warmup)] * USERS
        now += e2el
    return timings


def test_a_pace_that_is_far_off_is_hopeless_in_the_warm_up():
    target, estimates = sizer("median_intvty>50").hopeless(rounds([0.04, 0.04], warmup=2))
    assert target.metric == "median_intvty"
    assert estimates == pytest.approx({"median_intvty": 25, "tput_per_gpu": 8 * 200 / 4.1 / 2})


@pytest.mark.parametrize(
    ("judge", "timings"),
    [
        (sizer("median_intvty>50"), rounds([1, 0.019], warmup=2)),
        (sizer("median_intvty>50"), rounds([0.024] * 6, warmup=2)),
        (sizer("median_intvty>50", even=False), rounds([0.1] * 3)),
        (sizer("median_ttft<1s"), rounds([0.01] * 4, ttft=lambda n: 5)),
        (sizer("p99_ttft<1s"), rounds([0.01] * 3, warmup=2, ttft=lambda n: 5 * (n < 2))),
        (sizer("median_intvty<50"), rounds([0.1] * 9)),
    ],
    ids=["a cold start", "a near miss", "a trace", "a first burst", "a warm-up", "a least latency"],
)
def test_what_may_yet_pass_goes_on(judge, timings):
    assert judge.hopeless(timings) is None


@given(
    st.lists(st.floats(0.01, 2), min_size=1, max_size=60),
    st.integers(0, 60),
    st.sampled_from(["median", "p90", "p99"]),
)
def test_a_percentile_is_given_up_exactly_when_no_further_request_could_save_it(seen, more, level):
    timings = [Timing(0, 1, 1, {"ttft": x}) for x in seen]
    found = sizer(f"{level}_ttft<1s", planned=len(seen) + more).hopeless(timings)
    share = {"median": 0.5, "p90": 0.9, "p99": 0.99}[level]
    assert bool(found) == (np.quantile([*seen, *[0] * more], share, method="lower") > 1)


def test_attainment_is_given_up_once_too_many_have_missed():
    judge = sizer("slo_attainment>90%", goodput={"ttft": 1})
    assert not judge.hopeless(rounds([0.01] * 2, ttft=lambda n: 2 * (n < 1)))
    assert judge.hopeless(rounds([0.01] * 3, ttft=lambda n: 2 * (n < 2)))


def test_steady_figures_are_precise_once_there_are_enough_of_them():
    assert not sizer().is_precise(rounds([0.01] * 10), 0.02)
    assert sizer().is_precise(rounds([0.01] * 11), 0.02)
    assert not sizer("p99_ttft<1s").is_precise(rounds([0.01] * 30), 0.02)


def test_the_cost_of_a_first_burst_has_to_wear_off():
    def throughput(timings):
        return len(timings) / timings[-1].end

    whole = rounds([0.01] * 400, ttft=lambda n: 0.1 + (n == 0))
    ends = range(USERS, len(whole), USERS)
    enough = next(n for n in ends if sizer().is_precise(whole[:n], 0.03))
    assert throughput(whole[:enough]) == pytest.approx(throughput(whole), rel=0.03)


def test_figures_that_scatter_are_not_precise_though_their_median_is_steady():
    scattered = rounds([0.01 * (0.7, 1, 1.3)[n // 3 % 3] for n in range(16)])
    assert not sizer().is_precise(scattered, 0.1)


def test_a_drifting_server_is_never_precise():
    draw = random.Random(0)
    drifting = rounds([0.01 * 1.02**n * draw.uniform(0.99, 1.01) for n in range(40)])
    assert not any(sizer().is_precise(drifting[:n], 0.02) for n in range(len(drifting)))
