"""The window of a load, on an engine that batches, in simulated time."""

import itertools
import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.runners.clients.aiperf import figures, schedule
from infersweep.runners.clients.aiperf.live import Record, Timing
from infersweep.runners.clients.aiperf.records import Requests
from infersweep.runners.drivers import window
from infersweep.runners.drivers.precision import PrecisionJudge
from infersweep.runners.pace import Pace
from support.batching import Engine, Simulation, figures_of, independent, reported, staggered


def measure(load, users, isl=1024, osl=128, **keys):
    return reported(load, staggered(load, users, isl, osl, **keys), users)


@pytest.mark.parametrize("step_tokens", [512, 2048, 8192, 65536])
@pytest.mark.parametrize(("users", "isl", "osl"), [(48, 1024, 256), (16, 8192, 256), (6, 512, 64)])
def test_a_short_load_agrees_with_a_long_one_of_independent_users(step_tokens, users, isl, osl):
    true = independent(Engine(step_tokens), users, isl, osl)
    found = measure(load := Simulation(Engine(step_tokens)), users, isl, osl)
    for name in ("median_intvty", "tput_per_gpu"):
        assert found[name] == pytest.approx(true[name], rel=0.03)
    assert found["worst_ttft"] < 1.1 * true["worst_ttft"]
    assert len(load.sent) <= 12 * users


@pytest.mark.parametrize(
    ("step_tokens", "users", "isl", "osl"),
    [(8192, 88, 5244, 98), (8192, 37, 7148, 73), (2048, 91, 2017, 248), (2048, 85, 2735, 208)],
)
def test_a_window_holds_whole_rounds_where_half_of_one_would_tilt_it(step_tokens, users, isl, osl):
    true = independent(Engine(step_tokens), users, isl, osl)
    found = staggered(load := Simulation(Engine(step_tokens)), users, isl, osl)
    assert (found.last - found.first) % users == 0
    throughput = reported(load, found, users)["tput_per_gpu"]
    assert throughput == pytest.approx(true["tput_per_gpu"], rel=0.015)


def test_the_margin_covers_a_length_that_the_recipe_ends_within_a_round():
    users, isl, osl = 91, 2017, 248
    true = independent(Engine(2048), users, isl, osl)["tput_per_gpu"]
    load = Simulation(Engine(2048))
    found = staggered(load, users, isl, osl, requests=225, elastic=False, least=0)
    span = schedule.MeasuredRange(found.first, found.last, (), found.opens, found.closes)
    requests = Requests(schedule=schedule.Schedule(window=span))
    for request in load.sent[: found.last]:
        timing = Timing(
            request.start, request.times[-1], isl + osl, request.figures, request.number
        )
        del timing.latencies["tokens"]
        gaps = [1000 * (later - at) for at, later in itertools.pairwise(request.times)]
        requests.add(Record(timing, gaps, isl, len(request.times)))
    metrics = figures.figures_of(requests, SimpleNamespace(osl=osl), Pace(users))
    error = abs(true / metrics["total_tput"] - 1)
    assert error > 0.03
    assert metrics["tput_per_gpu_margin"] == pytest.approx(error, abs=0.01)


def test_users_who_start_together_would_not_agree():
    """Or the engine would be no test of the method."""
    true, load = independent(Engine(65536), 48, 1024, 256), Simulation(Engine(65536))
    for _ in range(48):
        load.send(1024, 256, 0)
    while len(load.sent) < 5 * 48:
        for _ in load.step():
            load.send(1024, 256, load.now)
    found = figures_of(load.sent[96:192], 48)
    assert found["median_intvty"] > 1.2 * true["median_intvty"]
    assert found["median_ttft"] > 4 * true["median_ttft"]


def test_users_stay_out_of_step_in_a_long_load():
    load = Simulation(Engine(65536))
    found = staggered(load, 32, 1024, 128, requests=150 * 32, elastic=False, least=0)
    early, late = (figures_of(load.sent[n : n + 320], 32) for n in (found.first, found.last - 320))
    assert late["median_intvty"] == pytest.approx(early["median_intvty"], rel=0.03)
    assert late["median_ttft"] < 1.5 * early["median_ttft"]


@pytest.mark.parametrize("length", [{}, {"requests": 96, "elastic": False, "least": 0}])
@pytest.mark.parametrize(
    "slowdown",
    [lambda now: 3 if now < 12 else 1, lambda now: 1 + 2 * math.exp(-now / 4)],
    ids=["until it has compiled", "less and less"],
)
def test_a_point_goes_on_while_the_server_is_still_slow(slowdown, length):
    true = measure(Simulation(Engine(8192)), 16)
    found = measure(Simulation(Engine(8192), slowdown=slowdown), 16, **length)
    assert found["median_intvty"] == pytest.approx(true["median_intvty"], rel=0.03)


def test_a_server_that_slows_down_keeps_its_slow_requests_and_its_whole_length():
    load = Simulation(Engine(8192), slowdown=lambda now: 1 + now / 10)
    found = staggered(load, 8, 1024, 128)
    assert (found.first <= 16, found.last - found.first, found.is_early) == (True, 72, False)


def test_a_steady_point_ends_after_two_rounds_unless_a_tail_needs_more():
    steady = staggered(Simulation(Engine(8192)), 48, 1024, 128)
    assert (steady.is_early, steady.last - steady.first <= 3 * 48) == (True, True)
    tailed = staggered(Simulation(Engine(8192)), 4, 1024, 16, requests=299, least=299)
    assert tailed.last - tailed.first >= 299


class Undecided:
    def unsettled(self, _):
        return 0

    def is_precise(self, _):
        return False


def play(plan, latencies, judge=None, failing=()):
    """A closed loop whose requests take `latencies`, which go round."""
    found, ends, lengths = window.Window(plan, judge or Undecided()), {}, itertools.cycle(latencies)
    now = 0
    while found.last is None:
        while len(ends) < plan.users:
            ends[found.sent] = now + next(lengths)
            found.send(now)
        now = ends.pop(number := min(ends, key=ends.get))
        found.end(number, now, {} if number in failing else {"tokens": 1})
    return found, ends


@given(st.integers(1, 8), st.integers(1, 30), st.lists(st.floats(0.1, 50), min_size=1, max_size=9))
def test_the_load_holds_until_its_last_measured_request_has_ended(users, requests, latencies):
    found, in_flight = play(
        window.WindowPlan(users=users, warmup=users, requests=requests), latencies
    )
    assert (found.first >= users, found.last - found.first) == (True, requests)
    assert len(in_flight) == users - 1
    assert not any(found.first <= number < found.last for number in in_flight)


def test_a_timed_window_holds_the_slow_requests_that_were_sent_in_it():
    found, in_flight = play(
        window.WindowPlan(users=2, warmup=2, seconds=10, grace=30), [1, 1, 1, 20]
    )
    assert found.closes - found.opens <= 10
    assert min(in_flight) >= found.last


def test_a_failure_keeps_a_point_from_ending_early():
    class Content(Undecided):
        def is_precise(self, _):
            return True

    plan = window.WindowPlan(users=2, warmup=2, requests=40, least=4, elastic=True)
    sound, failed = (play(plan, [1], Content(), failing)[0] for failing in ((), [4]))
    assert [each.last - each.first for each in (sound, failed)] == [4, 40]


def test_an_open_loop_is_measured_once_it_has_filled_the_server():
    """Ten requests a second, each of which takes 3 s."""
    found = window.Window(window.WindowPlan(filling=60, requests=50), PrecisionJudge(rate=10))
    for tick in itertools.count():
        found.send(tick / 10)
        if tick >= 30:
            found.end(tick - 30, tick / 10, {"tokens": 1, "e2el": 3})
        if found.last:
            break
    assert 3 <= found.opens < 7
    assert found.closes - found.opens == pytest.approx(5)
    assert found.sent >= found.last + 30


@given(st.integers(1, 600), st.integers(1, 2000))
def test_first_answers_end_evenly_and_the_last_is_whole(users, tokens):
    lengths = [window.first_answer(user, users, tokens) for user in range(users)]
    assert (lengths[0] >= 1, lengths[-1]) == (True, tokens)
    assert all(abs(b - a - tokens / users) < 1 for a, b in itertools.pairwise(lengths))
