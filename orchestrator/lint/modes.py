"""Rules against measuring in another mode than was meant."""

from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.runners.engines import speculation, thinking
from infersweep.runners.launch import Worker
from infersweep.runners.loads import Load, parts_of

_ON_OFF = {True: "on", False: "off", None: "unset"}
_PINS = (speculation.CONFIG, speculation.SGLANG_LENGTH, speculation.TRTLLM_ACCEPTED)
_SWITCHES = (thinking.DYNAMO_FLAG, "default-chat-template-kwargs", *thinking.VARIABLES)


def _served_mode(subject: Subject) -> bool | None:
    """The recipe's, else what the workers that render prompts were told."""
    told = (thinking.of_server(w.args, w.env) for w in reversed(subject.workers))
    return next((mode for mode in (subject.recipe.thinking, *told) if mode is not None), None)


def arms_differ(subject: Subject) -> Found:
    recipe, served = subject.recipe, _served_mode(subject)
    for worker in subject.workers:
        if (own := thinking.of_server(worker.args, worker.env)) not in (None, served):
            said = f"{worker.role} workers have thinking {_ON_OFF[own]}"
            yield (
                subject.where(worker.role, *_SWITCHES),
                f"{said}, but it is {_ON_OFF[served]} elsewhere",
            )
    for demand in subject.demands:
        twin = demand.load.type == "eval"
        where = subject.file.where(*(("eval",) if twin else ("workloads", demand.name)), "body")
        for mode in thinking.modes_in(demand.load.body) - {served}:
            # Where nothing else sets a mode, one arm alone is no contradiction.
            if served is not None or (recipe.eval and _other_arm(subject, twin) != {mode}):
                said = f"requests of {demand.name} have thinking {_ON_OFF[mode]}"
                yield where, f"{said}, but for the server and the other arm it is {_ON_OFF[served]}"


def _other_arm(subject: Subject, twin: bool) -> set[bool]:
    recipe = subject.recipe
    others = recipe.workloads.values() if twin else [recipe.eval] if recipe.eval else []
    return {mode for other in others for mode in thinking.modes_in(other.body)}


def _table_modes(subject: Subject, worker: Worker) -> set[bool]:
    """The modes in which the model's table has this worker's pinned length."""
    table, drafts = subject.recipe.acceptance, speculation.draft_length(worker.args)
    length = speculation.pinned_length(worker)
    return {m for m in (True, False) if table and length and table.of(m).get(drafts or 0) == length}


def acceptance_of_another_mode(subject: Subject) -> Found:
    if subject.situation.kind != "benchmark" or not subject.recipe.acceptance:
        return
    served = _served_mode(subject)
    for worker in subject.workers:
        where, length = subject.where(worker.role, *_PINS), speculation.pinned_length(worker)
        if (modes := _table_modes(subject, worker)) and served not in modes:
            said = f"acceptance length {length:g} was measured with thinking {_ON_OFF[modes.pop()]}"
            yield where, f"{said}, but thinking is {_ON_OFF[served]}"
        elif speculation.draft_length(worker.args) and not length:
            yield where, "thinking is not set in the recipe, so `acceptance` has no length to give"


def acceptance_unchecked(subject: Subject) -> Found:
    for worker in subject.workers[-1:]:
        if (length := speculation.pinned_length(worker)) and not _table_modes(subject, worker):
            mode = _ON_OFF[_served_mode(subject)]
            message = f"acceptance length {length:g} is in no table, and thinking is {mode}"
            yield subject.where(worker.role, *_PINS), message


def speculation_on_random_text(subject: Subject) -> Found:
    names = dict.fromkeys(d.name for d in subject.demands if d.criteria.random_text)
    for worker in subject.workers[-1:] if names else ():
        if speculation.is_on(worker.args) and not speculation.pinned_length(worker):
            where = subject.where(worker.role, speculation.CONFIG, "speculative-algorithm")
            yield (
                where,
                f"speculative decoding is measured on the random prompts of {', '.join(names)}",
            )


def _unpartnered(subject: Subject) -> Found:
    deployment = subject.launch.deployment
    if not deployment or deployment.routing.type != "dynamo":
        return
    if deployment.routing.args.get("dyn-chat-processor", "dynamo") != "dynamo":
        return  # The engine's own parsers run in the frontend.
    worker = subject.workers[-1]
    partners = ("dyn-reasoning-parser", "dyn-tool-call-parser")
    lacking = [
        p
        for p in partners
        if not worker.args.get(p) and p.upper().replace("-", "_") not in worker.env
    ]
    if worker.args.get("reasoning-parser") and lacking:
        message = (
            f"{worker.role} workers have `reasoning-parser` without `{'` and `'.join(lacking)}`"
        )
        yield (
            subject.where(worker.role, "reasoning-parser", default=subject.file.where("model")),
            message,
        )


def parsers_missing(subject: Subject) -> Found:
    if not subject.has_load("fixed"):
        yield from (found for found in _unpartnered(subject) if "dyn-reasoning-parser" in found[1])


def parsers_incomplete(subject: Subject) -> Found:
    if not any(parsers_missing(subject)):
        yield from _unpartnered(subject)


def _shares_nothing(load: Load) -> bool:
    parts = parts_of(load)
    return bool(parts) and all(
        part.type == "fixed" and not (part.prefix_length or part.mean_history) for part in parts
    )


def prefix_caching(subject: Subject) -> Found:
    caches = subject.engine.caches_prefixes
    loads = (draft.demand.load for draft in subject.drafts)
    unshared = any(_shares_nothing(load) for load in loads)
    # A decode worker is handed its prompts, so only the first role matters.
    for worker in subject.workers[:1] if caches and unshared else ():
        if caches and caches(worker.args):
            where = subject.where(
                worker.role, "enable-prefix-caching", default=subject.file.where("engine")
            )
            yield where, "prefix caching is on under fixed-length load"


def contradiction(subject: Subject) -> Found:
    for worker in subject.workers:
        for flag, value in worker.args.items():
            if value is True and worker.args.get(f"no-{flag}") is True:
                yield subject.where(worker.role, flag), f"both `{flag}` and `no-{flag}` are set"
