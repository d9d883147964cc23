"""Made-up twins: each question has its own chance of a right answer, and most are all but sure."""

import math
import random

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.results.rows import Row


def twin(marks, keeps_marks=True):
    score = sum(marks) / len(marks)
    metrics = {"score": score, "samples": len(marks)}
    metrics["stderr"] = math.sqrt(score * (1 - score) / len(marks))
    named = {str(number): float(mark) for number, mark in enumerate(marks) if keeps_marks}
    names = {"recipe": "r", "model": "m", "topology": "t", "workload": "task", "kind": "eval"}
    return Row(**names, concurrency=1, metrics=metrics, marks=named)


def alarms(questions, wavering, loss, trials, seed=0):
    """The shares of trials that the gate fails: by the questions, and by the two scores alone.

    The share `wavering` of the questions are a coin's toss, and 85% of the others are known. The
    new server has forgotten the share `loss` of all.
    """
    draw, failed = random.Random(seed), [0, 0]
    for _ in range(trials):
        kinds = draw.choices(
            [0.5, 1, 0], [wavering, 0.85 * (1 - wavering), 0.15 * (1 - wavering)], k=questions
        )
        forgets = loss / (0.85 * (1 - wavering))
        old = [draw.random() < chance for chance in kinds]
        new = [draw.random() < chance - forgets * (chance == 1) for chance in kinds]
        for way, keeps in enumerate((True, False)):
            failed[way] += gate.compare([twin(old, keeps)], [twin(new, keeps)], final=True).failed
    return [count / trials for count in failed]
