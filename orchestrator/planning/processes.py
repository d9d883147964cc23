"""From a deployment to its processes, in which every name says whose it is."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.planning.plan import Process, Server
from infersweep.orchestrator.recipe.schema import Recipe
from infersweep.runners import mooncake
from infersweep.runners.engines import ENGINES
from infersweep.runners.launch import Deployment, Front, Helper, Program, Worker, url_of
from infersweep.runners.routers import ROUTERS, dynamo

SERVICES, WORKERS, ROUTING = range(3)
_JOB_NAMES = ("python", "scratch", "tmp", "job")


def serve(blank: Server, deployment: Deployment, recipe: Recipe, cluster: Cluster) -> Server:
    engine, router = ENGINES[recipe.engine or "command"], ROUTERS[deployment.routing.type]
    front = router.front(deployment)
    if store := deployment.store:
        env = {**front.worker_env, **mooncake.worker_env(store)}
        front = replace(front, helpers=(*front.helpers, mooncake.master(store)), worker_env=env)
    builder = _Builder(deployment, front, recipe, cluster)
    workers = [process for worker in deployment.workers for process in builder.worker(worker)]
    processes = sorted((*workers, *map(builder.helper, front.helpers)), key=lambda p: p.stage)
    serving = (url_of(p.name) for p in workers if engine.has_metrics and (p.registers or p.health))
    paths = (templates.fill(deployment.model, str, last=True), blank.tokenizer)
    return replace(
        blank,
        processes=tuple(processes),
        entry=front.entry,
        trust_remote_code=any(w.args.get("trust-remote-code") for w in deployment.workers),
        metrics_urls=tuple(f"{url}/metrics" for url in (*front.metrics, *serving)),
        rosters=front.rosters if router.registered else (),
        paths=tuple({path: None for path in paths if path.startswith("/")}),
        simulated=engine.simulated,
        reset_path=engine.reset_path,
        session_header=deployment.routing.affinity,
    )


class _Builder:
    def __init__(
        self, deployment: Deployment, front: Front, recipe: Recipe, cluster: Cluster
    ) -> None:
        self._deployment, self._front = deployment, front
        self._recipe, self._cluster = recipe, cluster
        self._shared = {key: templates.escape(value) for key, value in cluster.env.items()}
        self._setup = tuple(recipe.setup)
        if recipe.router and recipe.router.install and recipe.image and cluster.runs_images:
            self._setup += (dynamo.install_command(recipe.router.version),)

    def worker(self, worker: Worker) -> Iterator[Process]:
        front, leader = self._front, worker.seats[0].name
        env = {**front.worker_env, **worker.env}
        for seat in worker.seats:
            names = {
                "leader": f"${{{leader}.host}}",
                "leader_port": f"${{{leader}.leader_port}}",
                "worker": str(worker.index),
                "rank": str(seat.rank),
                "nodes": str(len(worker.seats)),
            }
            blank = Process(
                seat.name, worker.role, worker.index, seat.node, seat.gpus, (), env, WORKERS
            )
            blank = replace(blank, image=self._recipe.image, setup=self._setup)
            program = ENGINES[self._recipe.engine or "command"].program(
                self._deployment, worker, seat
            )
            yield self._filled(blank, program, names)

    def helper(self, helper: Helper) -> Process:
        workers = self._deployment.workers
        names = {"workers": ",".join(worker.url for worker in workers)}
        for role in ("prefill", "decode"):
            names[f"{role}_workers"] = ",".join(w.url for w in workers if w.role == role)
        stage = SERVICES if helper.early else ROUTING
        image = helper.image or (
            self._recipe.image if helper.in_image else self._cluster.service_image
        )
        setup = self._setup if helper.in_image and not helper.image else ()
        blank = Process(helper.name, helper.role, None, helper.node, (), (), {}, stage)
        return self._filled(replace(blank, image=image, setup=setup), helper.program, names)

    def _filled(self, blank: Process, program: Program, names: Mapping[str, str]) -> Process:
        def lookup(name: str) -> str:
            whole = "." in name or name in _JOB_NAMES
            return names.get(name, f"${{{name}}}" if whole else f"${{{blank.name}.{name}}}")

        env = {**self._shared, **program.env, **blank.env}
        return replace(
            blank,
            argv=tuple(templates.fill(word, lookup) for word in program.argv),
            env={key: templates.fill(env[key], lookup) for key in sorted(env)},
            health=program.health and templates.fill(program.health, lookup),
            cwd=program.cwd,
            registers=program.registers,
            files={name: templates.fill(text, lookup) for name, text in program.files.items()},
            mpi=program.mpi,
        )
