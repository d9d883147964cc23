"""The fit of each worker of a launch, and what follows from it for a search."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.search import Crew, Speed
from infersweep.orchestrator.planning import layers
from infersweep.orchestrator.planning.fitting.sources import BRIEFLY, checkpoint_of, gpu_of
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.planning.servers import Launch
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.reuse import Caches, Reuse
from infersweep.orchestrator.sizing.speed import with_guesses
from infersweep.orchestrator.sizing.weights import Checkpoint
from infersweep.runners.clients.conversations import conversations_of
from infersweep.runners.engines import ENGINES
from infersweep.runners.engines.memory import SHARE_FLAGS, amount
from infersweep.runners.launch import Role, Worker
from infersweep.runners.loads import FixedLoad, ReplayLoad, mean_lengths

RULE = "model-fit"
# Where the GPU is not known, a trace is played at this speed.
USUAL_STEP, USUAL_TOKENS_A_SECOND = Speed(fixed=0.01, each=2e-4, prompt=0), 20_000


class Sizer:
    """It reads a model or a trace once, and only when that is needed."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.checkpoint = cache(self._checkpoint)
        self._traces: dict[str, Reuse | None] = {}

    def reuse(self, demand: Demand) -> Reuse | None:
        """None unless it is a trace whose prefixes are known."""
        if not isinstance(load := demand.load, ReplayLoad) or load.is_of_prompts:
            return None
        if (key := digest(load)) not in self._traces:
            found = conversations_of(load)
            self._traces[key] = Reuse(found, load.conversations) if found else None
        return self._traces[key]

    def _checkpoint(
        self, model: str, revision: str | None, precision: str | None, asks: bool
    ) -> Checkpoint | None:
        if precision:
            found = self.checkpoint(model, revision, None, asks=asks)
            return found and found.labelled(precision)
        return checkpoint_of(model, self.cluster, revision, BRIEFLY * asks)


@dataclass(frozen=True)
class Sized:
    """A launch under one load."""

    sizer: Sizer
    situation: Situation
    launch: Launch

    @cached_property
    def fits(self) -> Mapping[Role, Fit]:
        """Empty where no model is loaded, or its config is out of reach."""
        found = ((worker.role, self._fit(worker)) for worker in self.launch.workers)
        return {role: fit for role, fit in found if fit}

    @property
    def obstacle(self) -> str:
        """Why it certainly cannot start, if the recipe has not waived that."""
        fits = () if RULE in self.situation.recipe.waive else self.fits.items()
        said = (
            f"{role} {fit.sizes} cannot start: {fit.obstacle}" for role, fit in fits if fit.obstacle
        )
        return next(said, "")

    @cached_property
    def crews(self) -> dict[str, Crew]:
        return {worker.role: self._crew(worker) for worker in self.launch.workers}

    @property
    def reuse(self) -> Reuse | None:
        return self.sizer.reuse(self.situation.demand)

    @property
    def caches(self) -> Caches | None:
        """Those that keep a trace's prefixes, if their size is known and they are on."""
        crew, reuse = self.crews.get("prefill") or self.crews.get("agg"), self.reuse
        if not (crew and crew.kv_tokens and reuse and self.keeps_prefixes):
            return None
        speed = crew.speed or replace(USUAL_STEP, prompt=reuse.isl / USUAL_TOKENS_A_SECOND)
        tokens = crew.workers * max(crew.kv_tokens, crew.offloaded)
        return Caches(tokens, speed, crew.workers, "agg" in self.crews)

    @property
    def keeps_prefixes(self) -> bool:
        """Whether it may, as far as its flags show."""
        is_on = ENGINES[self.situation.recipe.engine or "command"].caches_prefixes
        return not (is_on and self.launch.workers) or is_on(self.launch.workers[0].args)

    def _fit(self, worker: Worker) -> Fit | None:
        recipe, cluster = self.situation.recipe, self.sizer.cluster
        engine = ENGINES[recipe.engine or "command"]
        if engine.simulated or "flags" in self.situation.topology.missing:
            return None
        gpu = gpu_of(recipe.labels.get("hardware") or cluster.hardware, cluster)
        use, revision = engine.memory(worker.args), str(worker.args.get("revision") or "") or None
        find = partial(self.sizer.checkpoint, recipe.model.id, revision, asks=bool(gpu))
        model = find(None)
        if model and (model.quantization or not use.weight_bytes):  # Else the engine quantizes it.
            model = find(recipe.model.precision)
        context = self.situation.demand.least_for(worker.role)
        return Fit(model, gpu, worker.parallelism, use, context) if model else None

    def _crew(self, worker: Worker) -> Crew:
        sizes, load = worker.parallelism, self.situation.demand.load
        crew = Crew(
            workers=dict(self.situation.topology.shape.workers)[worker.role],
            kind=self._kind(worker),
            gpus=sizes.gpus,
            shards=sizes.gpus // sizes.dp,
            share=amount(worker.args, *SHARE_FLAGS) or 1,
        )
        if not (fit := self.fits.get(worker.role)):
            return crew
        if isinstance(load, FixedLoad) and load.conversation_turns == 1:
            isl = load.isl if self.keeps_prefixes else load.prompt_length
            return with_guesses(crew, fit, (isl, load.osl))
        lengths = (self.reuse.isl, self.reuse.osl) if self.reuse else mean_lengths(load)
        return replace(with_guesses(crew, fit, lengths), user_tokens=None)  # Its users may think.

    def _kind(self, worker: Worker) -> str:
        """Its settings as they were typed, in which `${tp}` is the same for every size."""
        situation, recipe = self.situation, self.situation.recipe
        stack = situation.worker_layers(worker.role)
        args, env = layers.merged(x.args for x in stack), layers.merged(x.env for x in stack)
        args |= dict.fromkeys(args.keys() & SHARE_FLAGS)
        typed = repr((sorted(args.items()), sorted(env.items()), recipe.command))
        users = situation.concurrency if "concurrency" in typed else None
        around = recipe.model.id, recipe.engine, recipe.image, recipe.setup, recipe.labels
        return digest(typed, users, situation.context, around, worker.parallelism.ep > 1)
