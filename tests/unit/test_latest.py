"""Which results a later day has replaced."""

from dataclasses import replace

import numpy as np
import pytest

from infersweep.orchestrator.results.points import best_of, latest, views_of
from infersweep.orchestrator.runs.records import Status
from support.nights import rows_of

OLD, NEW = (rows_of(np.log([logs]), day) for day, logs in enumerate(([1, 3], [1, 2])))


def quoted(*rows):
    (found,) = (best_of(points, []) for points in views_of(rows).values())
    return found.run, found.concurrency


def test_the_best_is_not_a_result_that_a_later_one_has_replaced():
    assert quoted(*OLD, *NEW) == quoted(*NEW, *OLD) == ("night-1", 2)
    assert quoted(*OLD, *(replace(s, date=OLD[0].date) for s in NEW)) == ("night-0", 2)


@pytest.mark.parametrize(
    ("status", "answer"),
    [
        ("failed", ("night-1", 1)),
        ("skipped", ("night-1", 1)),
        ("cancelled", ("night-0", 2)),
        ("profiled", ("night-0", 2)),
    ],
)
def test_a_later_point_with_no_figures_replaces_only_if_it_was_decided(status, answer):
    assert quoted(*OLD, NEW[0], replace(NEW[1], status=Status(status), metrics={})) == answer


def test_a_later_search_replaces_its_whole_curve_and_a_part_of_a_sweep_does_not():
    searched = replace(NEW[0], search="best")
    assert latest([*OLD, searched]) == [searched]
    assert latest([*OLD, NEW[0]]) == [OLD[1], NEW[0]]
