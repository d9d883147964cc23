"""From one point's situation to the processes that serve it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.planning import identity, layers
from infersweep.orchestrator.planning.layers import Folded, Situation
from infersweep.orchestrator.planning.placement import place
from infersweep.orchestrator.planning.plan import Pool, Process, Server
from infersweep.orchestrator.recipe.schema import RecipeFile, Router
from infersweep.orchestrator.recipe.settings import folder_of
from infersweep.orchestrator.recipe.topologies import Topology
from infersweep.runners.engines import ENGINES
from infersweep.runners.launch import Deployment, Program, Role, Routing, Unsupported, Worker
from infersweep.runners.routers import ROUTERS

SERVICES, WORKERS, ROUTING = range(3)
_JOB_NAMES = ("python", "scratch", "tmp")


@dataclass(frozen=True)
class Launch:
    """`key` is a digest of all about the server that can change a number."""

    server: Server
    key: str


def pools_of(topology: Topology) -> dict[str, Pool]:
    return {role: Pool(count, topology.parallelism(role)) for role, count in topology.shape.workers}


class Launcher:
    """Builds the launches of one recipe on one cluster, each distinct one once."""

    def __init__(self, file: RecipeFile, cluster: Cluster) -> None:
        self._file, self._cluster = file, cluster
        self._recipe = recipe = file.recipe
        self._engine = ENGINES[recipe.engine or "command"]
        self.router = recipe.router.type if recipe.router else self._engine.routers[0]
        model = recipe.model
        self._model = cluster.models.get(model.id, model.id)
        self._tokenizer = cluster.models.get(
            model.tokenizer or model.id, model.tokenizer or model.id
        )
        self._served_name = model.served_name or model.id
        self._built: dict[str, Launch] = {}
        if self._engine.named_by_source:
            self._served_name = self._model
        if self.router not in self._engine.routers:
            choices = " or ".join(self._engine.routers)
            message = f"{recipe.engine} cannot stand behind {self.router}; use {choices}"
            raise refuse(file.where("router"), message)

    def launch(self, situation: Situation, index: int) -> Launch:
        """`index` is the topology's place in the recipe."""
        if self._recipe.endpoint:
            return self._identified(self._endpoint(), situation)
        roles = {role: self._fold(situation, role) for role, _ in situation.topology.shape.workers}
        own = self._recipe.router.command if self._recipe.router else ()
        names = self._names(situation)
        router = layers.fold(situation.router_layers(), own, names, layers.ROUTER_NAMES)
        key = repr((index, situation.kind, situation.context, roles, router))
        if key not in self._built:
            try:
                server = self._server(self._deployment(situation, roles, router))
            except Unsupported as error:
                raise refuse(self._file.where("topologies", index), str(error)) from error
            self._built[key] = self._identified(server, situation)
        return self._built[key]

    def _names(self, situation: Situation) -> dict[str, int | str | None]:
        return {
            "concurrency": situation.concurrency,
            "isl": situation.demand.isl,
            "osl": situation.demand.osl,
            "context": situation.context,
            "model": self._model,
            "served_name": self._served_name,
        }

    def _fold(self, situation: Situation, role: Role) -> Folded:
        stack = situation.worker_layers(role)
        for flag in layers.merged(layer.args for layer in stack):
            if source := self._engine.derived.get(flag):
                where = where_of(flag, self._file.where("args"))
                raise refuse(where, f"`{flag}` follows from {source}; remove it here")
        sizes = situation.topology.parallelism(role)
        names = {**self._names(situation), **asdict(sizes), "gpus": sizes.gpus, "role": role}
        return layers.fold(stack, self._recipe.command, names, layers.WORKER_NAMES)

    def _deployment(
        self, situation: Situation, roles: Mapping[Role, Folded], router: Folded
    ) -> Deployment:
        recipe, topology = self._recipe, situation.topology
        placement = topology.placement or recipe.placement
        seats = place(pools_of(topology), self._cluster.gpus_per_node, placement)
        workers = (
            Worker(role, index, topology.parallelism(role), seats[role, index], **vars(roles[role]))
            for role, count in topology.shape.workers
            for index in range(count)
        )
        routing = Routing(self.router, **vars(router))
        own = recipe.router or Router(type=self.router)
        # Files are seen to change only on the machine that changes them.
        usual = "file" if self._cluster.backend == "local" else "etcd"
        routing = replace(
            routing,
            cwd=folder_of(own.command),
            version=own.version,
            discovery=own.discovery or self._cluster.discovery or usual,
            nats=own.nats,
        )
        return Deployment(
            model=escape(self._model),
            served_name=escape(self._served_name),
            context=situation.context,
            workers=tuple(workers),
            routing=routing,
            cwd=folder_of(recipe.command),
        )

    def _server(self, deployment: Deployment) -> Server:
        front = ROUTERS[self.router].front(deployment)
        processes: list[Process] = []
        for worker in deployment.workers:
            args, env = {**front.worker_args, **worker.args}, {**front.worker_env, **worker.env}
            processes += self._workers(deployment, replace(worker, args=args, env=env))
        scraped = [worker.url for worker in deployment.workers if self._engine.has_metrics]
        urls = {
            f"{role}_workers": ",".join(w.url for w in deployment.workers if w.role == role)
            for role in ("prefill", "decode")
        }
        urls["workers"] = ",".join(worker.url for worker in deployment.workers)
        for helper in front.helpers:
            stage = SERVICES if helper.early else ROUTING
            image = self._recipe.image if helper.in_image else self._cluster.service_image
            blank = Process(
                helper.name, helper.role, None, helper.node, (), (), {}, stage, image=image
            )
            processes.append(self._process(blank, helper.program, {}, urls))
        return Server(
            processes=tuple(sorted(processes, key=lambda process: process.stage)),
            entry=front.entry,
            served_name=self._served_name,
            tokenizer=self._tokenizer,
            trust_remote_code=any(w.args.get("trust-remote-code") for w in deployment.workers),
            key_variable=self._recipe.api_key_env,
            metrics_urls=tuple(f"{url}/metrics" for url in (*front.metrics, *scraped)),
            rosters=front.rosters,
            paths=tuple({p: None for p in (self._model, self._tokenizer) if p.startswith("/")}),
            simulated=self._engine.simulated,
        )

    def _workers(self, deployment: Deployment, worker: Worker) -> Iterator[Process]:
        leader = worker.seats[0].name
        for seat in worker.seats:
            names = {
                "leader": f"${{{leader}.host}}",
                "leader_port": f"${{{leader}.leader_port}}",
                "worker": str(worker.index),
                "rank": str(seat.rank),
                "nodes": str(len(worker.seats)),
            }
            blank = Process(
                seat.name,
                worker.role,
                worker.index,
                seat.node,
                seat.gpus,
                (),
                {},
                WORKERS,
                image=self._recipe.image,
            )
            program = self._engine.program(deployment, worker, seat)
            yield self._process(blank, program, worker.env, names)

    def _process(
        self, blank: Process, program: Program, env: Mapping[str, str], names: Mapping[str, str]
    ) -> Process:
        def lookup(name: str) -> str:
            if name in names:
                return names[name]
            return (
                f"${{{name}}}" if "." in name or name in _JOB_NAMES else f"${{{blank.name}.{name}}}"
            )

        shared = {key: escape(value) for key, value in self._cluster.env.items()}
        env = {**shared, **program.env, **env}
        return replace(
            blank,
            argv=tuple(templates.fill(word, lookup) for word in program.argv),
            env={key: templates.fill(env[key], lookup) for key in sorted(env)},
            health=program.health and templates.fill(program.health, lookup),
            cwd=program.cwd,
            registers=program.registers,
            files={name: templates.fill(text, lookup) for name, text in program.files.items()},
        )

    def _endpoint(self) -> Server:
        url = escape(self._recipe.endpoint or "")
        return Server(
            processes=(),
            entry=url,
            served_name=self._served_name,
            tokenizer=self._tokenizer,
            key_variable=self._recipe.api_key_env or "OPENAI_API_KEY",
            metrics_urls=(f"{url}/metrics",),
        )

    def _identified(self, server: Server, situation: Situation) -> Launch:
        model = self._recipe.model
        scripts = [identity.script_digests(p.argv, p.cwd) for p in server.processes if not p.worker]
        around = (model.id, model.precision, self._recipe.image, self._cluster.hardware)
        return Launch(
            server, identity.digest(server, pools_of(situation.topology), scripts, around)
        )
