"""When a part of a point's load shows that it will miss a target."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.search.early_stop import EarlyVerdict
from infersweep.runners.clients.aiperf.live import Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange

USERS, TOKENS = 8, 100


def judge(*targets, planned=80, even=True, goodput=None):
    found = EarlyVerdict(USERS, 2, planned, tuple(map(parse_target, targets)), goodput or {}, even)
    return partial(found.hopeless, window=MeasuredRange())


def rounds(paces, warmup=0, ttft=lambda n: 0.1):
    """All users ask at once in each round, and the server has one of `paces` in each."""
    timings, now = [], 0
    for number, tpot in enumerate(paces):
        e2el = ttft(number) + TOKENS * tpot
        latencies = {"ttft": ttft(number), "tpot": tpot, "e2el": e2el}
        first = (number - warmup) * USERS
        timings += [Timing(now, now + e2el, 2 * TOKENS, latencies, first + n) for n in range(USERS)]
        now += e2el
    return timings


def test_a_pace_that_is_far_off_is_hopeless_in_the_warm_up():
    target, estimates = judge("median_intvty>50")(rounds([0.04, 0.04], warmup=2))
    assert target.metric == "median_intvty"
    assert estimates == pytest.approx({"median_intvty": 25, "tput_per_gpu": 8 * 200 / 4.1 / 2})


@pytest.mark.parametrize(
    ("hopeless", "timings"),
    [
        (judge("median_intvty>50"), rounds([1, 0.019], warmup=2)),
        (judge("median_intvty>50"), rounds([0.024] * 6, warmup=2)),
        (judge("median_intvty>50", even=False), rounds([0.1] * 3)),
        (judge("median_ttft<1s"), rounds([0.01] * 4, ttft=lambda n: 5)),
        (judge("p99_ttft<1s"), rounds([0.01] * 3, warmup=2, ttft=lambda n: 5 * (n < 2))),
        (judge("median_intvty<50"), rounds([0.1] * 9)),
    ],
    ids=["a cold start", "a near miss", "a trace", "a first burst", "a warm-up", "a least latency"],
)
def test_what_may_yet_pass_goes_on(hopeless, timings):
    assert hopeless(timings) is None


@given(
    st.lists(st.floats(0.01, 2), min_size=1, max_size=60),
    st.integers(0, 60),
    st.sampled_from(["median", "p90", "p99"]),
)
def test_a_percentile_is_given_up_exactly_when_no_further_request_could_save_it(seen, more, level):
    timings = [Timing(0, 1, 1, {"ttft": x}) for x in seen]
    found = judge(f"{level}_ttft<1s", planned=len(seen) + more)(timings)
    share = {"median": 0.5, "p90": 0.9, "p99": 0.99}[level]
    assert bool(found) == (np.quantile([*seen, *[0] * more], share, method="lower") > 1)


def test_attainment_is_given_up_once_too_many_have_missed():
    hopeless = judge("slo_attainment>90%", goodput={"ttft": 1})
    assert not hopeless(rounds([0.01] * 2, ttft=lambda n: 2 * (n < 1)))
    assert hopeless(rounds([0.01] * 3, ttft=lambda n: 2 * (n < 2)))
