"""A search that goes on to tune: first the recipe as it is written, and then its variants."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from infersweep.orchestrator.model.search import Knowledge, Search, Unmeasured
from infersweep.orchestrator.model.tuning import Variant
from infersweep.orchestrator.search.policy import Policy, Step
from infersweep.orchestrator.search.standing import Standing
from infersweep.orchestrator.search.tuning.candidacy import Candidacy
from infersweep.orchestrator.search.tuning.contest import Contest, Diagnose
from infersweep.orchestrator.search.tuning.tuner import Pick


def policy_for(search: Search, known: Knowledge) -> Policy:
    return (TunedPolicy if search.is_tuned else Policy)(search, known)


class TunedPolicy(Policy):
    def __init__(self, search: Search, known: Knowledge) -> None:
        listed = replace(search, curves=search.listed)
        # A variant's want of memory is its flags', and rules out no listed server.
        shortages = tuple(each for each in known.shortages if each.job in listed.jobs)
        super().__init__(search, known := replace(known, shortages=shortages))
        trials = tuple(trial for trial in known.trials if trial.curve < len(listed.curves))
        self._listed = Policy(listed, replace(known, trials=trials))
        self._variants = {c.job: n for n, c in enumerate(search.curves) if c.variant}

    @cached_property
    def contests(self) -> list[Contest]:
        questions = dict.fromkeys(curve.question for curve in self._search.curves if curve.knobs)
        leader = self._listed.standing.leader
        return [Contest(self._search, self._known, each, leader(each)) for each in questions]

    @cached_property
    def standing(self) -> Standing:
        """A tuning's winner has no rivals, and no other variant can lead."""
        losers = set(self._variants.values())
        for contest in self.contests:
            if contest.winner:
                losers |= {each.number for each in contest.servers.values()}
                losers.remove(contest.servers[contest.winner].number)
        return Standing(self._search, self._known, losers)

    def on(self, job: str) -> Step | None:
        if job not in self._variants:
            return self._listed.on(job)
        return Candidacy(self._search, self._known, self._variants[job]).step

    def needs(self, job: str) -> bool:
        return job in self._variants or self._listed.needs(job)

    def to_start(self, busy: Container[str] = ()) -> Step | None:
        """A listed server, or else a variant that has been made and is not done with."""
        if step := self._listed.to_start(busy):
            return step
        if self._is_listed_among(busy):
            return None
        variants = (each for contest in self.contests for each in contest.variants)
        due = (x.step for x in variants if x.curve.job not in busy and self.can_start(x.curve.job))
        return self._listed.to_confirm() or next(filter(None, due), None)

    def to_confirm(self) -> Step | None:
        """A tuning's answer is measured again on a new server."""
        for contest in self.contests:
            for server in filter(None, (contest.servers.get(x.setup) for x in contest.checks)):
                if self.can_start(server.curve.job) and (step := server.another()):
                    return step
        return None

    def to_make(self, busy: Container[str], diagnose: Diagnose) -> Variant | None:
        """The next variant. It is asked for when `to_start` has nothing."""
        for contest in () if self._is_listed_among(busy) else self.contests:
            for pick, starts in self._picks(contest, diagnose):
                if self._can_pay(pick, starts):
                    return contest.variant(pick)
        return None

    def is_cut_short(self, diagnose: Diagnose) -> bool:
        """Whether the budget has kept it from a server that it wants."""
        wanted = (each.to_try(diagnose) or each.checks for each in self.contests)
        return bool(self._search.budget) and any(wanted)

    @property
    def is_short_of_budget(self) -> bool:
        return self._listed.is_short_of_budget

    def left(self, curve: int, at: Iterable[float]) -> dict[float, Unmeasured]:
        if not self._search.curves[curve].variant:
            return self._listed.left(curve, at)
        if trouble := self.standing.ceilings[curve].reason:
            return dict.fromkeys(at, Unmeasured(trouble))
        if self.standing.tried[curve]:
            return dict.fromkeys(at, Unmeasured("only a winner is measured again"))
        return dict.fromkeys(at, Unmeasured("the budget was spent", for_budget=True))

    def _picks(self, contest: Contest, diagnose: Diagnose) -> Iterator[tuple[Pick, int]]:
        """Each with the starts that have to be paid for, if it is to be of any use."""
        if pick := contest.to_try(diagnose):
            yield pick, 1 + contest.tuner.starts_to_finish
        yield from ((each, 1) for each in contest.checks if each.setup not in contest.servers)

    def _can_pay(self, pick: Pick, starts: int) -> bool:
        job, known = self._search.curves[pick.setup.base].job, self._known
        starts += len(self._search.twins.get(job, ()))
        return self.can_start(job) and self.has_budget(
            starts * known.spent / (len(known.starts) or 1)
        )

    def _is_listed_among(self, busy: Container[str]) -> bool:
        return any(curve.job in busy for curve in self._search.listed)
