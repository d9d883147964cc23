"""From a deployment to its processes, in which every name says whose it is."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.model.names import OF_THE_JOB, OF_THE_LEADER
from infersweep.orchestrator.model.plan import Process, Server
from infersweep.orchestrator.planning.servers import Launch
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import Recipe
from infersweep.runners.engines import ENGINES, speculation
from infersweep.runners.launch import Deployment, Front, Helper, Program, Worker
from infersweep.runners.routers import ROUTERS, dynamo

SERVICES, WORKERS, ROUTING = range(3)


def serve(launch: Launch, recipe: Recipe, cluster: Cluster) -> Server:
    front, deployment = launch.front, launch.deployment
    metrics = tuple(f"{url}/metrics" for url in front.metrics)
    blank = replace(launch.blank, entry=front.entry, metrics_urls=metrics)
    if not deployment:
        return blank
    engine, router = ENGINES[recipe.engine or "command"], ROUTERS[deployment.routing.type]
    builder = _ProcessBuilder(deployment, front, recipe, cluster)
    workers = [process for worker in deployment.workers for process in builder.worker(worker)]
    processes = sorted((*workers, *map(builder.helper, front.helpers)), key=lambda p: p.stage)
    server = replace(blank, processes=tuple(processes))
    pages = (url for p in server.serving() if engine.has_metrics for url in server.pages(p))
    paths = (templates.fill(deployment.model, str, last=True), blank.tokenizer)
    caches = engine.caches_prefixes and any(
        engine.caches_prefixes(worker.args) for worker in deployment.workers
    )
    return replace(
        server,
        trust_remote_code=any(w.args.get("trust-remote-code") for w in deployment.workers),
        metrics_urls=(*metrics, *pages),
        rosters=front.rosters if router.registered else (),
        paths=tuple({path: None for path in paths if path.startswith("/")}),
        simulated=engine.simulated,
        reset_path=engine.reset_path(deployment.workers[0]) if caches else None,
        caches=caches,
        pinned_acceptance=speculation.pinned_length(deployment.workers[-1]),
        session_header=deployment.routing.affinity,
    )


class _ProcessBuilder:
    def __init__(
        self, deployment: Deployment, front: Front, recipe: Recipe, cluster: Cluster
    ) -> None:
        self._deployment, self._front = deployment, front
        self._recipe, self._cluster = recipe, cluster
        self._shared = {key: templates.escape(value) for key, value in cluster.env.items()}
        self._programs: dict[str, list[Program]] = {}

    def worker(self, worker: Worker) -> Iterator[Process]:
        engine, leader = ENGINES[self._recipe.engine or "command"], worker.seats[0].name
        env = {**self._front.worker_env, **worker.env}
        names = {name: f"${{{leader}.{own}}}" for name, own in OF_THE_LEADER.items()}
        names |= {"worker": str(worker.index), "nodes": str(len(worker.seats))}
        if worker.role not in self._programs:
            programs = [engine.program(self._deployment, worker, seat) for seat in worker.seats]
            self._programs[worker.role] = programs
        for seat, program in zip(worker.seats, self._programs[worker.role], strict=True):
            names["rank"] = str(seat.rank)
            yield Process(
                *(seat.name, worker.role, worker.index, seat.node, seat.gpus),
                **self._filled(seat.name, program, env, names),
                stage=WORKERS,
                image=self._recipe.image,
                setup=self._setup(program),
            )

    def helper(self, helper: Helper) -> Process:
        workers = self._deployment.workers
        names = {"workers": ",".join(worker.url for worker in workers)}
        for role in ("prefill", "decode"):
            names[f"{role}_workers"] = ",".join(w.url for w in workers if w.role == role)
        image = helper.image or (
            self._recipe.image if helper.in_image else self._cluster.service_image
        )
        return Process(
            *(helper.name, helper.role, None, helper.node, ()),
            **self._filled(helper.name, helper.program, {}, names),
            stage=SERVICES if helper.early else ROUTING,
            image=image,
            setup=self._setup(helper.program) if helper.in_image and not helper.image else (),
        )

    def _setup(self, program: Program) -> tuple[str, ...]:
        recipe, router = self._recipe, self._recipe.router
        if router and router.install and recipe.image and self._cluster.runs_images:
            return (
                *recipe.setup,
                dynamo.install_command(router.version, router.index, program.mpi),
            )
        return tuple(recipe.setup)

    def _filled(
        self, owner: str, program: Program, env: Mapping[str, str], names: Mapping[str, str]
    ) -> dict[str, Any]:
        """The fields that a process has from its program."""

        def lookup(name: str) -> str:
            whole = "." in name or name in OF_THE_JOB
            return names.get(name, f"${{{name}}}" if whole else f"${{{owner}.{name}}}")

        def filled(texts: Iterable[str]) -> list[str]:
            return [templates.fill(text, lookup) if "$" in text else text for text in texts]

        env = dict(sorted({**self._shared, **program.env, **env}.items()))
        return vars(program) | {
            "argv": tuple(filled(program.argv)),
            "env": dict(zip(env, filled(env.values()), strict=True)),
            "health": program.health and templates.fill(program.health, lookup),
            "files": dict(zip(filled(program.files), filled(program.files.values()), strict=True)),
        }
