"""The keys that a tuning may change in one server: those that it lists, or the engine's own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.tuning import Knob, Tweak
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.recipe_text import as_line
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.tuning.variants import choices_of, varied
from infersweep.orchestrator.recipe.axes import tuned_axes
from infersweep.orchestrator.recipe.cells import Choice
from infersweep.orchestrator.recipe.matrix import has_its_role
from infersweep.orchestrator.recipe.sections import AUTO
from infersweep.runners.engines import ENGINES
from infersweep.runners.engines.base import number
from infersweep.runners.engines.memory import amount
from infersweep.runners.engines.tunables import Lack, Tunable, changes_answers
from infersweep.runners.launch import Args, Worker

# Where a load does not say how many users it has, or how long its requests are.
USUAL_USERS, USUAL_CONTEXT = 256, 4096


@dataclass(frozen=True)
class Tryout:
    """A server with just one value of a tuning, by which that value is checked."""

    draft: Draft
    tweak: Tweak

    @property
    def is_listed(self) -> bool:
        """If it is not, it is of `auto`, and is no fault of the recipe."""
        return self.draft.file.recipe.tune != AUTO

    @property
    def name(self) -> object:
        return name_of(self.draft, self.tweak)


def name_of(draft: Draft, tweak: Tweak) -> object:
    """The same for a value wherever one parser reads it."""
    return draft.file.release_key, draft.launch.router, tweak


def tryouts_of(drafts: Sequence[Draft], selection: Selection) -> Iterator[Tryout]:
    """A listed value is tried out on each topology, and one of `auto` once."""
    loads = (draft for draft in drafts if draft.situation.kind == "benchmark")
    tuned = (draft for draft in loads if draft.file.recipe.tune and draft.file.recipe.search)
    seen = set()
    for draft in {(id(draft.file), draft.demand.name): draft for draft in tuned}.values():
        if draft.file.recipe.tune != AUTO:
            yield from (each for own in _listed(draft) for each in own)
            continue
        for knob in knobs_of(draft, selection, has_twins=True):
            for tweak in ((knob.key, value) for value in knob.values):
                if (name := name_of(draft, tweak)) not in seen:
                    seen.add(name)
                    yield _tried_out(draft, tweak)


def knobs_of(draft: Draft, selection: Selection, has_twins: bool) -> list[Knob]:
    """One that can change answers takes a twin, and a floor for that."""
    recipe = draft.file.recipe
    if recipe.tune == AUTO:
        paces = selection.paces(draft.situation.topology)
        users = max(pace.concurrency or USUAL_USERS for pace in paces or [draft.pace])
        knobs = [x for worker in draft.launch.workers for x in _Flags(draft, worker, users).knobs()]
    else:
        knobs = [_as_listed(draft, own) for own in _listed(draft) if own]
    is_guarded = has_twins and recipe.eval and recipe.eval.min_score
    return [knob for knob in knobs if is_guarded or not knob.changes_answers]


def _tried_out(draft: Draft, tweak: Tweak) -> Tryout:
    return Tryout(varied(draft, choices_of([tweak], draft.file.where("tune"))), tweak)


def _listed(draft: Draft) -> Iterator[list[Tryout]]:
    """For each key that is for its topology, the values that change its server."""
    file, shape = draft.file, str(draft.situation.topology.shape)
    for axis in tuned_axes(file.document):
        first = axis.values[0]
        is_its_own = axis.topology in (None, file.cell and file.cell.topology)
        if is_its_own and all(has_its_role(choice, shape) for choice in first):
            _require_a_floor(draft, first)
            tryouts = (Tryout(varied(draft, each), _tweak(each)) for each in axis.values)
            yield [x for x in tryouts if x.draft.launch.deployment != draft.launch.deployment]


def _require_a_floor(draft: Draft, choices: Sequence[Choice]) -> None:
    twin = draft.file.recipe.eval
    for choice in choices:
        if changes_answers(choice.place[-1]) and not (twin and twin.min_score):
            fix = "add an `eval` with a `min_score`, or compare its values in a `matrix`"
            raise refuse(choice.where, f"`{choice.key}` can change the model's answers; {fix}")


def _tweak(choices: Sequence[Choice]) -> Tweak:
    values = [choice.value for choice in choices]
    return ",".join(each.key for each in choices), as_line(values if values[1:] else values[0])


def _as_listed(draft: Draft, tryouts: Sequence[Tryout]) -> Knob:
    """If it is a flag of the engine's table, diagnoses can call for it."""
    key, values = tryouts[0].tweak[0], tuple(each.tweak[1] for each in tryouts)
    choices = choices_of([tryouts[0].tweak], draft.file.where("tune"))
    knob = Knob(
        key=key, values=values, changes_answers=any(changes_answers(c.place[-1]) for c in choices)
    )
    place, engine = choices[0].place, ENGINES[draft.file.recipe.engine or "command"]
    tunable = next((each for each in engine.tunables if place[-2:] == ("args", each.flag)), None)
    own = [worker for worker in draft.launch.workers if worker.role in place]
    if not tunable or "router" in place:
        return knob
    worker = (own or draft.launch.workers)[0]
    at = draft.launch.workers.index(worker)
    typed = (each.draft.launch.workers[at].args for each in tryouts)
    flags = _Flags(draft, worker, USUAL_USERS)
    return flags.mending(replace(knob, role=worker.role * bool(own)), tunable, list(typed))


@dataclass(frozen=True)
class _Flags:
    """Those of one role's workers, which have at most so many `users` between them."""

    draft: Draft
    worker: Worker
    users: int

    def knobs(self) -> Iterator[Knob]:
        draft, worker, recipe = self.draft, self.worker, self.draft.file.recipe
        has_gpus = (recipe.labels.get("hardware") or draft.sizer.cluster.hardware) != "cpu"
        prefix = "args." if worker.role == "agg" else f"roles.{worker.role}.args."
        is_set = {name.removeprefix("no-") for name in (*worker.args, *worker.env)}
        engine, deployment = ENGINES[recipe.engine or "command"], draft.launch.deployment
        for tunable in engine.tunables:
            if not (deployment and tunable.is_for(deployment, worker, has_gpus)):
                continue
            key, flag = prefix + tunable.flag, tunable.flag
            values = self._values(tunable) if is_set.isdisjoint((flag, *tunable.rivals)) else []
            values = [x for x in values if not engine.objection({**worker.args, flag: x})]
            knob = Knob(
                key=key,
                values=tuple(map(as_line, values)),
                role=worker.role,
                explores=tunable.explores,
                changes_answers=changes_answers(flag),
            )
            yield self.mending(knob, tunable, [{flag: value} for value in values])

    def mending(self, knob: Knob, tunable: Tunable, flags: Sequence[Args]) -> Knob:
        """The knob, with what it mends. It has a value for each of these sets of `flags`."""
        unit = self._token_bytes if tunable.unit == "bytes" else 1

        def amount_in(args: Args) -> float:
            value = args.get(tunable.flag)
            if not isinstance(tunable.values[0], bool | str):
                given = amount(args, tunable.flag) or number(args, tunable.flag, 0)
                return given / (unit or 1) or tunable.usual
            return float(bool(value) and str(value)[:3] == str(tunable.values[0])[:3])

        return replace(
            knob,
            amounts=tuple(map(amount_in, flags)),
            usual=amount_in(self.worker.args),
            mends=tunable.mends,
            counts=bool(unit and tunable.unit) or Lack.SEQUENCES in tunable.mends,
        )

    def _values(self, tunable: Tunable) -> list[Any]:
        """None is far beyond what the load can use."""
        workers = dict(self.draft.situation.topology.shape.workers)[self.worker.role]
        users = math.ceil(self.users / workers)
        if Lack.SEQUENCES in tunable.mends:
            return [x for x in tunable.values if x < 2 * users or x == tunable.values[0]]
        if not tunable.unit:
            return list(tunable.values)
        context = self.draft.situation.context or USUAL_CONTEXT
        unit = self._token_bytes if tunable.unit == "bytes" else 1
        sizes = (max(1, share * users) * context * unit for share in tunable.values if unit)
        return sorted({2 ** math.ceil(math.log2(size)) for size in sizes})

    @property
    def _token_bytes(self) -> float:
        """0 if the model's config is out of reach."""
        fit = self.draft.sized.fits.get(self.worker.role)
        return fit.token_bytes if fit else 0
