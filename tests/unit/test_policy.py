"""What a search measures next, on curves that are known."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.orchestrator.model.ranking import frontier
from infersweep.orchestrator.model.search import Curve, Hint, Knowledge, Search, Size, Trial, Work
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.search.points import between
from infersweep.orchestrator.search.policy import Policy, Step, replay
from support.searching import Model, search_of, searched, true_best

SIZES = [Model(gpus, 0.03 / gpus**0.5, 0.0008 / gpus**0.8) for gpus in (1, 2, 4, 8)]
models = st.builds(
    Model,
    base=st.floats(0.002, 0.03),
    each=st.floats(0, 0.003),
    slots=st.sampled_from([3, 20, 70, math.inf]),
    dies_from=st.sampled_from([40, math.inf, math.inf]),
)
targets = st.sampled_from(
    [(), ("median_intvty>30",), ("p99_ttft<500ms",), ("median_e2el<9s", "median_intvty>20")]
)


def reached(servers, search, course):
    winners = (servers[each.curve].at(each.level) for each in course.winners)
    return max((metrics["tput_per_gpu"] for metrics in winners), default=0)


@settings(max_examples=40)
@given(models, targets)
def test_on_one_server_it_ends_within_the_tolerance_and_measures_nothing_twice(model, limits):
    course = searched([model], search := search_of([model], *limits))
    assert reached([model], search, course) >= 0.975 * true_best([model], search)
    assert len(set(course.steps)) == len(course.steps) <= 20
    assert all(len(each.trials) == 2 for each in course.winners)


@pytest.mark.parametrize("limit", [20, 40, 60, 80])
def test_it_finds_the_best_size_between_the_rungs(limit):
    course = searched(SIZES, search := search_of(SIZES, f"median_intvty>{limit}"))
    assert reached(SIZES, search, course) >= 0.98 * true_best(SIZES, search)
    assert len(course.steps) <= 25
    assert course == searched(SIZES, search)


def test_a_server_that_cannot_win_is_never_started():
    course = searched(SIZES, search_of(SIZES, "median_intvty>10", top=32))
    assert (course.starts, course.winners[0].level) == ([Step(0, 32)], 32)


def test_a_full_batch_is_a_plateau_and_is_not_climbed():
    """Its best point within the TTFT is at the knee, far below the first that is tried."""
    servers = [Model(flag="a"), Model(base=0.006, each=0.0002, slots=24, flag="b")]
    course = searched(servers, search := search_of(servers, "median_intvty>40", "p99_ttft<1s"))
    assert reached(servers, search, course) >= 0.98 * true_best(servers, search)
    assert len(searched(servers[1:], search_of(servers[1:], "median_intvty>40")).steps) <= 9


def test_that_nothing_meets_the_target_is_seen_at_the_lightest_load():
    course = searched(SIZES, search_of(SIZES, "median_intvty>5000"))
    assert not course.winners
    assert 1 in [step.level for step in course.steps]


def test_a_winner_that_misses_the_second_time_gives_way():
    search, fooled = search_of([Model()], "median_intvty>40"), []

    def measure(step):
        metrics = Model().at(step.level)
        if step.repeat and not fooled:
            fooled.append(step.level)
            metrics["median_intvty"] = 39.9
        return Trial(step.curve, step.level, metrics)

    (winner,) = replay(search, measure).winners
    assert 0.85 * fooled[0] < winner.level < fooled[0]
    assert len(winner.trials) == 2


@pytest.mark.parametrize("capacity", [1.7, 9.3, 41])
def test_it_finds_the_highest_rate_that_is_kept_up(capacity):
    rungs, work = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0), Work(seconds=60)
    curve = Curve(job="j", question="", kind="request rate", size=Size(1), work=work, rungs=rungs)

    def measure(step):
        if step.level > capacity:
            return Trial(0, step.level, trouble="overloaded")
        return Trial(0, step.level, {"tput_per_gpu": 1280 * step.level, "median_intvty": 50})

    course = replay(Search(curves=(replace(curve, spans=((1, 64),)),)), measure)
    assert 0.97 * capacity <= course.winners[0].level <= capacity
    assert (len(course.starts), len(course.steps) <= 13) == (1, True)


def test_a_frontier_is_covered_within_the_tolerance():
    sizes = [Model(gpus, 0.01 / gpus**0.3, 0.0004 / gpus**0.4) for gpus in (1, 2, 4, 8)]
    search = search_of(sizes, goal="frontier", tolerance=0.05)
    found = [sizes[step.curve].at(step.level) for step in searched(sizes, search).steps]
    grid = [Trial(0, 0, model.at(users)) for model in sizes for users in search.curves[0].rungs]
    for point in frontier(grid):
        axes = ("tput_per_gpu", "median_intvty")
        assert any(all(1.05 * m[name] >= point.metrics[name] for name in axes) for m in found)
    assert len(found) < 0.85 * len(grid)


def with_hints(search, factors):
    def hints(curve, model, factor):
        figures = ({k: factor * x for k, x in model.at(n).items()} for n in curve.rungs)
        return replace(curve, hints=tuple(map(Hint, curve.rungs, figures)))

    return replace(search, curves=tuple(map(hints, search.curves, SIZES, factors)))


def test_a_good_prior_saves_points_and_a_slander_rules_nothing_out():
    search = search_of(SIZES, "median_intvty>60")
    alone = searched(SIZES, search)
    assert len(searched(SIZES, with_hints(search, [1] * 4)).steps) < len(alone.steps)
    slander = [0.1 if n == alone.winners[0].curve else 1 for n in range(4)]
    for factors in (slander, [0.01] * 4):
        course = searched(SIZES, with_hints(search, factors))
        assert reached(SIZES, search, course) >= 0.98 * true_best(SIZES, search)


def test_a_fault_that_no_load_causes_ends_only_a_curve_that_has_never_worked():
    search = search_of([Model()])
    wrong = Trial(0, 64, trouble="its cache was warm", lasting=True)
    assert Policy(search, Knowledge((wrong,))).on("0") is None
    step = Policy(search, Knowledge((Trial(0, 8, Model().at(8)), wrong))).on("0")
    assert 8 < step.level < 64


def test_a_leader_gets_the_repeat_that_it_lacks():
    search = search_of([Model()], top=8, measurements=3)
    trials = tuple(Trial(0, 8, Model().at(8), repeat=repeat) for repeat in (0, 2))
    lighter = Trial(0, 2, Model().at(2))
    assert Policy(search, Knowledge((lighter, *trials))).on("0") == Step(0, 8, repeat=1)


def test_a_target_that_no_point_can_show_is_not_chased():
    search = Search(curves=search_of([Model()]).curves, targets=(parse_target("p90_itl<1s"),))
    course = searched([Model()], search)
    assert (len(course.steps), course.winners) == (2, [])


def test_noise_does_not_keep_it_going():
    for seed in range(5):
        model = Model(slots=random.Random(seed).randint(8, 200))
        assert len(searched([model], search_of([model], "median_intvty>10"), 0.05, seed).steps) < 16


@given(st.integers(1, 2000), st.integers(0, 2000))
def test_the_paces_between_two_rungs_are_close_together(low, more):
    levels = sorted(set(between(low, low + more, whole=True)))
    assert (levels[0], levels[-1]) == (low, low + more)
    assert all(b <= 1.01 * a + 1.01 for a, b in itertools.pairwise(levels))


@pytest.mark.parametrize("slots", [7, 45, 150])
def test_the_knee_is_found_though_throughput_dips_just_past_it(slots):
    """With ten like requests for each user, one user more than the slots takes a round more."""
    search = search_of([Model()], "p99_ttft<1s")

    def measure(step):
        rounds = math.ceil(10 * step.level / min(step.level, slots))
        throughput = 10 * step.level * 1280 / (rounds * 2.6)
        wait = 0.04 if step.level <= slots else 2.6
        figures = {"tput_per_gpu": throughput, "median_intvty": 100, "p99_ttft": wait}
        return Trial(0, step.level, figures)

    assert 0.98 * slots <= replay(search, measure).winners[0].level <= slots
