"""SGLang's router."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from infersweep.runners import flags
from infersweep.runners.launch import OWN_HEALTH, Deployment, Front, Program
from infersweep.runners.routers import replicas
from infersweep.runners.server.errors import NotReady

if TYPE_CHECKING:
    from infersweep.runners.server.openai import Api


def front(deployment: Deployment) -> Front:
    routing, workers = deployment.routing, deployment.workers
    argv = ["${python}", "-m", "sglang_router.launch_router"]
    argv += ["--worker-urls"] if workers[0].role == "agg" else ["--pd-disaggregation"]
    for worker in workers:
        if worker.role == "prefill":
            argv += ["--prefill", worker.url, worker.bootstrap_port]
        else:
            argv += ["--decode", worker.url] if worker.role == "decode" else [worker.url]
    own = {"prometheus-host": "${host}", "prometheus-port": "${metrics_port}"}
    argv += flags.render({**routing.args, **own, "host": "${host}", "port": "${port}"})
    return replicas.front(deployment, Program(tuple(argv), routing.env, OWN_HEALTH))


def registered(api: "Api", url: str, model: str) -> Mapping[str, int]:
    try:
        stats = api.get(f"{url}/workers").json()["stats"]
        decode = stats["decode_count"] + stats["regular_count"]
        return {"prefill": stats["prefill_count"], "decode": decode}
    except (ValueError, LookupError, TypeError) as error:
        raise NotReady(f"{url} does not list its workers as its kind of router does") from error
