"""vllm-router."""

from infersweep.runners import flags
from infersweep.runners.launch import OWN_HEALTH, Deployment, Front, Program, Worker
from infersweep.runners.routers import replicas, sglang

# It descends from SGLang's router, and lists its workers alike.
registered = sglang.registered


def front(deployment: Deployment) -> Front:
    routing, workers = deployment.routing, deployment.workers
    argv = ["${python}", "-m", "vllm_router.launch_router"]
    argv += ["--worker-urls"] if workers[0].role == "agg" else ["--vllm-pd-disaggregation"]
    for worker in workers:
        argv += [worker.url] if worker.role == "agg" else [f"--{worker.role}", worker.url]
        argv += [worker.bootstrap_port] if pushes_kv(worker) else []
    args = {
        "kv-connector": pushes_kv(workers[0]) and "mooncake",
        "worker-startup-check-interval": 1,
        **routing.args,
        "prometheus-host": "${host}",
        "prometheus-port": "${metrics_port}",
        "host": "${host}",
        "port": "${port}",
    }
    program = Program((*argv, *flags.render(args)), routing.env, OWN_HEALTH)
    return replicas.front(deployment, program)


def pushes_kv(worker: Worker) -> bool:
    """Over Mooncake the router asks a prefill worker's bootstrap port where its KV is."""
    return worker.role == "prefill" and "MooncakeConnector" in str(
        worker.args.get("kv-transfer-config")
    )
