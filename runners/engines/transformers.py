"""Hugging Face's `transformers serve`, which also runs on a CPU."""

from infersweep.runners import flags
from infersweep.runners.engines.base import ADDRESS_FLAGS, Engine
from infersweep.runners.launch import OWN_HEALTH, Deployment, Program, Seat, Unsupported, Worker


def complete(deployment: Deployment, worker: Worker) -> Worker:
    if worker.parallelism.gpus > 1:
        raise Unsupported("`transformers serve` uses one device; remove tp, pp and dp")
    return worker


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    # Without continuous batching it answers one request at a time, whatever the concurrency.
    args = {"continuous-batching": True, **worker.args, "host": "${host}", "port": "${port}"}
    argv = ("transformers", "serve", deployment.model, *flags.render(args))
    return Program(argv, {"HF_HUB_DISABLE_TELEMETRY": "1"}, OWN_HEALTH)


ENGINE = Engine(
    program,
    complete,
    # It rejects ignore_eos, so the end-of-sequence token becomes one that cannot occur.
    exact_length={"generation_config": '{"eos_token_id": -1}'},
    derived=ADDRESS_FLAGS,
    has_metrics=False,
    named_by_source=True,
    package="transformers",
)
