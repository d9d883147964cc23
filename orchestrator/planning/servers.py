"""From one point's situation to the deployment that serves it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.model.plan import Pool, Server
from infersweep.orchestrator.planning import layers
from infersweep.orchestrator.planning.layers import Folded, Situation
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import Mooncake, Recipe, RecipeFile, Router
from infersweep.orchestrator.recipe.settings import folder_of, resolve, resolve_now
from infersweep.orchestrator.recipe.topologies import Topology
from infersweep.runners.engines import ENGINES, mooncake, speculation
from infersweep.runners.launch import (
    Deployment,
    Front,
    Parallelism,
    Parsers,
    Role,
    Routing,
    Seat,
    Store,
    Unsupported,
    Worker,
)
from infersweep.runners.routers import ROUTERS


@dataclass(frozen=True, eq=False)
class Launch:
    """`blank` is the server without its processes. An endpoint has no `deployment`."""

    blank: Server
    front: Front
    deployment: Deployment | None = None

    @property
    def router(self) -> str:
        return self.deployment.routing.type if self.deployment else "none"

    @cached_property
    def workers(self) -> list[Worker]:
        """One of each role, with that which reads prompts first."""
        every = self.deployment.workers if self.deployment else ()
        return [worker for worker in every if not worker.index]

    @property
    def nodes(self) -> int:
        workers = self.deployment.workers if self.deployment else ()
        return 1 + max((seat.node for worker in workers for seat in worker.seats), default=0)


def pools_of(topology: Topology) -> dict[str, Pool]:
    return {role: Pool(count, topology.parallelism(role)) for role, count in topology.shape.workers}


class Launcher:
    """Builds the launches of one recipe on one cluster, each distinct one once."""

    def __init__(self, file: RecipeFile, cluster: Cluster) -> None:
        self._file, self._cluster = file, cluster
        self._recipe = recipe = file.recipe
        self._engine = ENGINES[recipe.engine or "command"]
        self._router = recipe.router or Router(type=self._engine.routers[0])
        model, tokenizer = recipe.model, recipe.model.tokenizer or recipe.model.id
        self._model = cluster.models.get(model.id, model.id)
        named = self._model if self._engine.named_by_source else model.served_name or model.id
        self._blank = Server(
            processes=(),
            entry=None,
            served_name=named,
            tokenizer=cluster.models.get(tokenizer, tokenizer),
            key_variable=recipe.api_key_env,
            headers=_client_headers(recipe) | recipe.headers,
            adapter_prefix=f"{named}:" * self._engine.adapters_follow_the_model,
        )
        self._built: dict[str, Launch] = {}
        if self._router.type not in self._engine.routers:
            choices = " or ".join(self._engine.routers)
            message = f"{recipe.engine} cannot stand behind {self._router.type}; use {choices}"
            raise refuse(file.where("router"), message)

    def launch(self, situation: Situation, index: int) -> Launch:
        """`index` is the topology's place in the recipe."""
        if self._recipe.endpoint:
            return self._endpoint
        roles = {role: self._fold(situation, role) for role, _ in situation.topology.shape.workers}
        routing = self._routing(situation)
        key = repr(
            (index, situation.kind, situation.context, situation.eval_context, roles, routing)
        )
        if key not in self._built:
            try:
                deployment = self._deployment(situation, roles, routing)
                self._built[key] = Launch(self._blank, _front(deployment), deployment)
            except Unsupported as error:
                raise refuse(self._file.where("topologies", index), str(error)) from error
        return self._built[key]

    def _names(self, situation: Situation) -> dict[str, int | str | None]:
        return {
            "concurrency": situation.concurrency,
            "isl": situation.demand.isl,
            "osl": situation.demand.osl,
            "context": situation.context,
            "model": self._model,
            "served_name": self._blank.served_name,
            "interface": self._cluster.interface,
        }

    def _fold(self, situation: Situation, role: Role) -> Folded:
        stack = situation.worker_layers(role)
        for flag in layers.merged(layer.args for layer in stack):
            if source := self._engine.derived.get(flag):
                where = where_of(flag, self._file.where("args"))
                raise refuse(where, f"`{flag}` follows from {source}; remove it here")
        sizes = situation.topology.parallelism(role)
        names = {**self._names(situation), **vars(sizes), "gpus": sizes.gpus, "role": role}
        del names["held"]
        folded = layers.fold(stack, self._recipe.command, names, layers.WORKER_NAMES)
        args = {self._engine.aliases.get(flag, flag): value for flag, value in folded.args.items()}
        return replace(folded, args=args)

    def _routing(self, situation: Situation) -> Routing:
        own, stack = self._router, situation.router_layers()
        folded = layers.fold(stack, own.command, self._names(situation), layers.ROUTER_NAMES)
        # Files are seen to change only on the machine that changes them.
        usual = "file" if self._cluster.backend == "local" else "etcd"
        return Routing(
            type=own.type,
            cwd=folder_of(own.command, own.workdir),
            version=own.version,
            discovery=own.discovery or self._cluster.discovery or usual,
            nats=own.nats,
            replicas=next((layer.replicas for layer in reversed(stack) if layer.replicas), 1),
            affinity=own.affinity,
            interface=self._cluster.interface,
            **vars(folded),
        )

    def _deployment(
        self, situation: Situation, roles: Mapping[Role, Folded], routing: Routing
    ) -> Deployment:
        recipe, store = self._recipe, self._recipe.mooncake
        deployment = Deployment(
            model=escape(self._model),
            served_name=escape(self._blank.served_name),
            context=situation.context,
            workers=(),
            routing=routing,
            cwd=folder_of(recipe.command, recipe.workdir),
            eval_context=situation.eval_context,
            thinking=recipe.thinking,
            parsers=Parsers(recipe.model.reasoning_parser, recipe.model.tool_parser),
            store=_store(store) if store else None,
            release=self._release,
            in_steps=self._cluster.backend == "slurm",
        )
        return replace(deployment, workers=tuple(self._workers(situation, roles, deployment)))

    @cached_property
    def _release(self) -> str | None:
        version, image, shown = (
            self._recipe.engine_version,
            self._recipe.image,
            self._engine.release_in,
        )
        if version or not image or not shown:
            return version
        return shown(self._cluster.image_source(image)) or shown(image)

    def _workers(
        self, situation: Situation, roles: Mapping[Role, Folded], deployment: Deployment
    ) -> Iterator[Worker]:
        recipe, topology = self._recipe, situation.topology
        placement = topology.placement or recipe.placement
        seats = place(
            pools_of(topology), self._cluster.gpus_per_node or recipe.gpus_per_node, placement
        )
        for role, count in topology.shape.workers:
            sizes = topology.parallelism(role)
            per_rank = sizes.dp > 1 and (topology.dp_launch or recipe.dp_launch) == "per_rank"
            if per_rank and (recipe.engine, self._router.type) != ("vllm", "dynamo"):
                raise Unsupported(
                    "a process for each rank takes vllm behind dynamo; use `per_node`"
                )
            model = Worker(role, 0, sizes, seats[role, 0], per_rank=per_rank, **vars(roles[role]))
            model = self._speculating(self._engine.complete(deployment, model), situation.kind)
            for index in range(count):
                own = by_rank(seats[role, index], sizes) if per_rank else seats[role, index]
                yield replace(model, index=index, seats=own)

    def _speculating(self, worker: Worker, kind: str) -> Worker:
        recipe = self._recipe
        if kind == "eval":
            return speculation.verified(worker)
        table = recipe.acceptance
        if table and table.length:
            lengths = {speculation.draft_length(worker.args) or 0: table.length}
        elif table and recipe.thinking is not None:
            lengths = table.of(recipe.thinking)
        else:
            return (
                worker  # With thinking unset there is no length to choose, and the linter says so.
            )
        return speculation.pinned(recipe.engine, worker, lengths)

    @cached_property
    def _endpoint(self) -> Launch:
        url = escape(self._recipe.endpoint or "")
        return Launch(self._blank, Front(url, metrics=(url,)))


def _client_headers(recipe: Recipe) -> dict[str, str]:
    """Those that every workload gives aiperf. The server may well want them of probes and twins."""
    senders = (own for own in recipe.workloads.values() if own.client_args or not own.of)
    given = (resolve_now(own.client_args).get("header") for own in senders)
    listed = (own if isinstance(own, list | tuple) else [own] for own in given)
    shared = set.intersection(*(set(map(str, own)) for own in listed))
    pairs = (text.partition(":") for text in sorted(shared) if re.match(r"[\w-]+:", text))
    return {name: value.strip().replace("$", "$$") for name, _, value in pairs}


def _front(deployment: Deployment) -> Front:
    front = ROUTERS[deployment.routing.type].front(deployment)
    if not (store := deployment.store):
        return front
    env = {**front.worker_env, **mooncake.worker_env(store)}
    return replace(front, helpers=(*front.helpers, mooncake.master(store)), worker_env=env)


def _store(store: Mooncake) -> Store:
    return Store(resolve(store.config, escape), tuple(map(escape, store.options)), store.image)


def place(
    pools: Mapping[str, Pool], gpus_per_node: int | None, placement: str
) -> dict[tuple[str, int], tuple[Seat, ...]]:
    """The seats of each (role, index).

    `packed` fills nodes in order, `separate` does too but keeps roles apart, and `spread` gives
    each worker a node. A worker larger than a node spans nodes of its own, evenly.
    """
    capacity = gpus_per_node or sum(pool.gpus for pool in pools.values())
    used: list[int] = []
    shared: list[int] = []  # the nodes that another worker may join
    seats = {}
    for role, pool in pools.items():
        span = math.ceil(pool.parallelism.gpus / capacity)
        each, uneven = divmod(pool.parallelism.gpus, span)
        if uneven:
            raise Unsupported(
                f"a {role} worker's {pool.parallelism.gpus} GPUs do not divide evenly over "
                f"{span} nodes of {capacity}; change its tp, pp or dp"
            )
        if placement == "separate":
            shared.clear()
        for index in range(pool.workers):
            shares = span == 1 and placement != "spread"
            worker = []
            for rank in range(span):
                fitting = (node for node in shared if shares and used[node] + each <= capacity)
                node = next(fitting, len(used))
                if node == len(used):
                    used.append(0)
                    shared += [node] if shares else []
                name = f"{role}-{index}" + (f"-{rank}" if rank else "")
                worker.append(Seat(name, rank, node, tuple(range(used[node], used[node] + each))))
                used[node] += each
            seats[role, index] = tuple(worker)
    return seats


def by_rank(seats: tuple[Seat, ...], sizes: Parallelism) -> tuple[Seat, ...]:
    """A seat for each data-parallel rank, in place of one for each node."""
    each = sizes.gpus // sizes.dp
    if len(seats[0].gpus) % each:
        raise Unsupported("a data-parallel rank does not fit a node; use `dp_launch: per_node`")
    parts = ((s.node, s.gpus[i : i + each]) for s in seats for i in range(0, len(s.gpus), each))
    name = seats[0].name
    return tuple(Seat(f"{name}-{n}" if n else name, n, *part) for n, part in enumerate(parts))
