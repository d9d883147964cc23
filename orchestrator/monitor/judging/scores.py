"""Which of a task's figures is its score, and what became of the answers that were lost."""

from collections.abc import Iterator

from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.runners.clients.lm_eval import AnswerEnd, EvalOutput
from infersweep.runners.loads import EvalLoad

DISAGREEMENT = 0.05
# A filter that finds nothing in more of the answers looks for a form that was not asked for.
UNMATCHED = 0.5
# With this share of the answers right and yet misread, a score is no measure of the model.
MISREAD = 0.2


def choose(load: EvalLoad, report: EvalOutput, every_filter: bool = False) -> str | None:
    """The `metric,filter` that the recipe names, or else the task's first that can be met."""
    keys = [key for key in report.scores if load.metric in (None, key, *key.split(","))]
    if not keys or every_filter:
        return next(iter(keys), None)
    metric = keys[0].partition(",")[0]
    filters = [name for own, _, name in (key.partition(",") for key in keys) if own == metric]
    # lm_eval's strict filters want the form of the examples, so with none they want the unsaid.
    if report.zero_shot and not load.files and "flexible-extract" in filters:
        return f"{metric},flexible-extract"
    matching = (name for name in filters if report.unmatched.get(name, 0) <= UNMATCHED)
    return f"{metric},{next(matching, filters[0])}"


def lacking(load: EvalLoad, report: EvalOutput) -> str:
    if not report.scores:
        return f"{load.task} has no score of its own; name one of its tasks"
    has = ", ".join(f"`{key}`" for key in report.scores)
    return f"{load.task} has no score called `{load.metric}`; set `metric` to one of {has}"


def disagreement(key: str, report: EvalOutput) -> Iterator[Note]:
    metric, _, chosen = key.partition(",")
    prefix = f"{metric},"
    own = {k.removeprefix(prefix): v for k, v in report.scores.items() if k.startswith(prefix)}
    if max(own.values()) - min(own.values()) > DISAGREEMENT:
        listed = ", ".join(f"{name} {score:.3f}" for name, score in own.items())
        yield Note(
            NoteCode.FILTERS_DISAGREE,
            f"the filters disagree ({listed}); the score is {chosen}'s, unless `metric` chooses",
        )


def misread(key: str, load: EvalLoad, report: EvalOutput) -> Iterator[Note]:
    if count := report.misread[key]:
        form = "it may want them in another form, such as \\boxed{}"
        said = f"{count} of {report.samples} answers end in the right one"
        yield Note(NoteCode.UNREAD_ANSWERS, f"{said}, but {load.task} could not read that; {form}")
    elif (share := report.unmatched.get(key.partition(",")[2], 0)) > UNMATCHED:
        yield Note(
            NoteCode.UNREAD_ANSWERS,
            f"{load.task} could not read any answer in {share:.0%} of the replies",
        )


def is_unreadable(key: str, report: EvalOutput) -> bool:
    return report.misread[key] > MISREAD * report.samples


def lost_answers(load: EvalLoad, report: EvalOutput) -> Iterator[Note]:
    for ending, count in report.endings.most_common():
        is_cut_off = ending.finish_reason == "length"
        code = NoteCode.CUT_OFF_ANSWERS if is_cut_off else NoteCode.EMPTY_ANSWERS
        yield Note(code, f"{count} of {report.samples} answers {_became_of(ending, load)}")
    if failed := report.errors.total():
        error = report.errors.most_common(1)[0][0]
        yield Note(
            NoteCode.FAILED_QUESTIONS,
            f"{failed} of {report.samples} questions failed ({error}), and count as wrong",
        )


def _became_of(ending: AnswerEnd, load: EvalLoad) -> str:
    if ending.finish_reason == "length":
        during = " while still reasoning" if ending.empty and ending.reasoned else ""
        return f"were cut off at {load.max_tokens} tokens{during}: raise eval.max_tokens"
    reason = f"finish_reason {ending.finish_reason or 'unset'}"
    if ending.reasoned:
        fix = "set `thinking`, which drops the stop words, or check the reasoning parser"
        return f"ended within their reasoning ({reason}): {fix}"
    return f"had no text ({reason}): check the task's stop words and the chat template"
