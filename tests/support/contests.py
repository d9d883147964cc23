"""Points that compete to be best: the cases of ranking.json, and made-up runs of every kind."""

import json
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

from hypothesis import strategies as st

import infersweep
from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.runners.pace import Pace
from support.project import ROOT
from support.searched_runs import Searched, kind_of, recipe

CASES = json.loads((ROOT / "tests/ranking.json").read_text())
EVAL = {"tasks": ["gsm8k"], "min_score": 0.9}
WRONG = Failure(Fault.ACCURACY, "it scored 0, below the floor of 0.9")
PRICE = 2


def candidates(case):
    return [
        SimpleNamespace(
            number=number,
            metrics=ranking.median_of(point["repeats"]),
            repeats=point["repeats"] if len(point["repeats"]) > 1 else [],
            pace=Pace(None, point["rate"]) if "rate" in point else Pace(8),
            gpus=point.get("gpus", 1),
            is_searched=point.get("searched", False),
        )
        for number, point in enumerate(case["points"])
    ]


def measured(throughput, speed, latency=1):
    figures = {"median_intvty": speed, "median_tpot": 1 / speed, "mean_e2el": latency}
    return {"tput_per_gpu": throughput, "output_tput": throughput / 5, "requests": 999, **figures}


def result(point, metrics, failure=None, **more):
    return Result(point.id, failure, metrics, method=METHOD, **more)


def twin_result(point, is_right):
    return result(point, {"score": int(is_right), "samples": 20}, None if is_right else WRONG)


@st.composite
def sweeps(draw):
    """A recipe of three servers, and what each would measure, with noise and failures."""
    is_search, by_rate = draw(st.booleans()), draw(st.booleans())
    keys = {
        "topologies": [{"shape": "agg", "request_rate" if by_rate else "concurrency": [1, 2, 4]}],
        "matrix": {"args.kind": ["a", "b", "c"]},
        "target": draw(st.sampled_from([[], ["median_intvty>40"], ["median_intvty>55"]])),
        "search": "best" if is_search else None,
        "repeats": None if is_search else draw(st.integers(1, 3)),
        "eval": draw(st.sampled_from([None, EVAL])),
    }
    wrong, seed = draw(st.sets(st.sampled_from("abc"), max_size=2)), draw(st.integers(0, 999))

    def measure(job, point):
        if job.kind == "eval":
            return twin_result(point, kind_of(job) not in wrong)
        dice, level = random.Random(f"{seed} {point.id}"), point.pace.level
        if dice.random() < 0.05:
            return result(point, {}, Failure(Fault.REQUEST_ERRORS, "requests failed"))
        speed = dice.uniform(50, 80) / level**0.3
        metrics = measured(level * dice.uniform(90, 110), speed, dice.uniform(1, 9))
        return result(point, metrics, overloaded=by_rate and dice.random() < 0.15)

    return {key: value for key, value in recipe(**keys).items() if value}, measure


def finished(folder, sweep):
    """The run of one of `sweeps`."""
    searched = Searched(Path(tempfile.mkdtemp(dir=folder)), *sweep)
    searched.finish()
    return infersweep.open_run(searched.run.path)
