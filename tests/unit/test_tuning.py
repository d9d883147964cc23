"""What a tuning decides, with no run: scores, crashes, remedies, and whole tunings of formulas."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.orchestrator.model.search import Trial
from infersweep.orchestrator.model.tuning import Clue, Knob, Setup, Want
from infersweep.orchestrator.search.tuning.crashes import Crashes
from infersweep.orchestrator.search.tuning.remedies import remedy
from infersweep.orchestrator.search.tuning.scores import score_of
from infersweep.runners.engines.tunables import Lack
from support import flagged
from support.searching import Model, true_best
from support.tuning import KNOBS, TARGET, faster, models_of, search_with, share_of_the_best, tuned

USUAL = Model(base=0.015, each=0.0003)
SEQUENCES = Knob(
    key="seqs",
    values=("32", "64", "256"),
    amounts=(32, 64, 256),
    mends={Lack.SEQUENCES: 1},
    counts=True,
    explores=False,
)
CHUNK = Knob(
    key="chunk",
    values=("1024", "2048", "16384"),
    amounts=(1024, 2048, 16384),
    usual=8192,
    mends={Lack.PREFILL: 1, Lack.SMOOTH_DECODE: -1},
)


def setup(**tweaks):
    return Setup(0, tuple(sorted(tweaks.items())))


def scored(model, levels, *targets):
    search = search_with((), *targets)
    trials = [Trial(0, level, model.at(level)) for level in levels]
    return score_of(search.curves[0], search.targets, trials, 0.02), true_best([model], search)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0.5, 4), st.floats(0.75, 1), st.floats(1.01, 1.4))
def test_a_score_is_the_throughput_where_the_target_gives_way(speed, below, above):
    edge = 61 * speed
    score, best = scored(faster(USUAL, speed), [edge * below, edge * above], TARGET)
    assert score.throughput == pytest.approx(best, rel=0.025)


def test_a_server_gets_no_credit_for_room_that_it_cannot_use():
    score, best = scored(replace(USUAL, slots=55), [60, 150], TARGET)
    assert (score.throughput, math.exp(score.hope)) == pytest.approx((best, best), rel=0.02)


def test_a_server_with_room_hopes_for_more_than_it_has_shown():
    score, best = scored(faster(USUAL, 2), [61], TARGET)
    assert score.throughput == pytest.approx(faster(USUAL, 2).at(61)["tput_per_gpu"])
    assert math.exp(score.hope) == pytest.approx(best, rel=0.1)


def test_a_crash_is_blamed_on_what_has_not_worked_elsewhere():
    failed = dict.fromkeys([setup(a="1", b="1"), setup(a="1", c="1")], ())
    crashes = Crashes("abc", [setup(), setup(c="1")], failed)
    assert crashes.chance_to_work(setup(a="1")) < 0.1
    assert crashes.chance_to_work(setup(b="1", c="1")) > 0.8


def test_two_values_that_work_alone_are_kept_apart():
    crashes = Crashes("abc", [setup(), setup(a="1"), setup(b="1")], {setup(a="1", b="1"): ()})
    assert crashes.chance_to_work(setup(a="1", b="1", c="1")) < 0.2
    assert crashes.chance_to_work(setup(a="1", c="1")) > 0.9


@pytest.mark.parametrize(
    ("knob", "value", "want", "expected"),
    [
        (SEQUENCES, None, Want(Lack.SEQUENCES, had=2, needs=16), "32"),
        (SEQUENCES, None, Want(Lack.SEQUENCES, had=48, needs=192), "256"),
        (SEQUENCES, "64", Want(Lack.SEQUENCES, had=64, needs=999), "256"),
        (SEQUENCES, None, Want(Lack.SEQUENCES, had=256, needs=999), None),
        (SEQUENCES, None, Want(Lack.CACHE), None),
        (replace(SEQUENCES, role="decode"), None, Want(Lack.SEQUENCES, "prefill"), None),
        (CHUNK, None, Want(Lack.PREFILL), "16384"),
        (CHUNK, None, Want(Lack.SMOOTH_DECODE), "2048"),
        (CHUNK, "2048", Want(Lack.SMOOTH_DECODE), "1024"),
    ],
)
def test_a_remedy_goes_the_right_way_and_far_enough(knob, value, want, expected):
    assert remedy(knob, value, want) == expected


def test_eight_flags_with_noise_and_crashes_take_no_more_than_25_starts():
    search, speed = search_with(KNOBS, TARGET), flagged.server_of(flagged.few, 0)
    found = tuned(search, models_of(speed, USUAL), noise=0.02)
    assert share_of_the_best(speed, USUAL, search, found.tweaks) > 0.97
    assert len(found.starts) <= 25


def test_where_no_flag_matters_none_is_kept():
    for seed in range(3):
        assert tuned(search_with(KNOBS[:4], TARGET), lambda *_: USUAL, 0.02, seed=seed).tweaks == {}


def test_a_loser_is_left_after_two_points_of_which_the_first_is_the_leaders():
    def server(_, values):
        return faster(USUAL, 0.8 if values else 1)

    found = tuned(search_with([Knob(key="k", values=("1",))], TARGET), server)
    first, _ = found.points_of(k="1")
    assert (first, found.tweaks) == (61, {})


def test_a_gain_that_a_new_server_does_not_show_is_not_kept():
    def server(_, values):
        return faster(USUAL, 1.3 if values and len(starts) < 3 else 1)

    starts = []
    found = tuned(search_with([Knob(key="k", values=("1",))], TARGET), server, starts=starts)
    assert (len(found.starts), found.tweaks) == (3, {})


def test_a_change_that_another_makes_idle_is_taken_out():
    def server(_, values):
        return faster(USUAL, 1.5 if "0" in values or "1" in values else 1)

    assert len(tuned(search_with(KNOBS[:2], TARGET), server).tweaks) == 1


def test_a_mend_that_has_lost_is_built_on_only_to_lift_a_limit():
    def server(_, values):
        return faster(replace(USUAL, flag=" ".join(values)), 0.8 ** len(values))

    def diagnose(model, level):
        return Clue("", Want(Lack.SMOOTH_DECODE if model.flag else Lack.SEQUENCES))

    search = search_with([SEQUENCES, replace(CHUNK, explores=False)], TARGET)
    assert tuned(search, server, diagnose=diagnose).starts == [None, setup(seqs="32")]


def test_flags_that_wait_for_a_diagnosis_are_explored_where_there_is_none():
    def server(_, values):
        return replace(USUAL, slots=int(values.get("seqs", 8)))

    search = search_with([SEQUENCES], TARGET)
    assert tuned(search, server).tweaks in ({"seqs": "64"}, {"seqs": "256"})
    assert tuned(search, server, diagnose=lambda *_: Clue("Bound by decode")).starts == [None]
