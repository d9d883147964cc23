"""Two twins, question by question."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.questions import exact_test
from infersweep.orchestrator.reporting import verdict
from support.twins import alarms, twin


@given(st.integers(0, 2000), st.integers(1, 2000))
def test_the_exact_test_is_the_binomial_one(lost, gained):
    assert exact_test(lost, gained) == pytest.approx(binomtest(lost, lost + gained).pvalue)


@pytest.mark.parametrize(("questions", "wavering"), [(200, 0.4), (1319, 0.06)])
def test_servers_that_are_alike_raise_few_alarms(questions, wavering):
    assert alarms(questions, wavering, loss=0, trials=150)[0] <= 0.05


def test_it_catches_a_loss_that_the_two_scores_miss():
    paired, by_scores = alarms(1319, 0.06, loss=0.02, trials=60)
    assert paired > 0.8 > 0.4 > by_scores


def test_twins_that_disagree_evenly_pass_and_say_so():
    old, new = twin([1] * 22 + [0] * 22 + [1] * 156), twin([0] * 22 + [1] * 22 + [1] * 156)
    found = gate.compare([old], [new], final=True)
    assert not found.failed
    assert "22 lost, 22 gained and 156 the same (p = 1)" in "".join(verdict.lines(found))


def test_only_the_questions_that_both_had_count():
    """The later ones are hard, and the first twin never met them."""
    found = gate.compare([twin([1] * 100)], [twin([1] * 100 + [0] * 100)], final=True)
    assert (found.failed, found.answers[0].same) == (False, 100)


def test_a_twin_that_was_measured_again_must_lose_both_times():
    good, bad = twin([1] * 200), twin([0] * 8 + [1] * 192)
    assert gate.compare([good], [bad], final=True).failed
    again = replace(bad, first_metrics=good.metrics, first_marks=good.marks)
    assert not gate.compare([good], [again], final=True).failed


def test_the_loads_of_a_sweep_do_not_hide_a_loss():
    good, bad = twin([1] * 200), twin([0] * 7 + [1] * 193)
    load = replace(good, kind="benchmark", workload="w", metrics={"tput_per_gpu": 9}, marks={})
    loads = [replace(load, concurrency=users) for users in range(1, 30)]
    (loss,) = gate.compare([good, *loads], [bad, *loads], final=True).regressions
    assert (loss.metric, loss.change) == ("score", pytest.approx(-0.035))
