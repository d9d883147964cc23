"""A job under a profiler: what changes in its workers' commands, and what cannot be profiled."""

from dataclasses import replace

from infersweep.orchestrator.model.plan import Job, Process
from infersweep.runners import flags, profilers
from infersweep.runners.engines import ENGINES
from infersweep.runners.profilers import NSYS, Capture, Profiler

# Both are in the scratch folder. The key comes by a file, so that no command or manifest has it.
TRACES, KEY = "traces", "profiler.key"


def objection(engine: str | None) -> str | None:
    if engine and ENGINES[engine].profiler:
        return None
    able = ", ".join(name for name, each in ENGINES.items() if each.profiler)
    what = f"the engine `{engine}`" if engine else "an endpoint"
    return f"{what} has no profiler that infersweep can start; use one of {able}"


def profiler_of(job: Job) -> Profiler:
    profiler = ENGINES[job.engine or "command"].profiler
    assert profiler, objection(job.engine)
    return profiler


def worker_of(process: Process) -> str:
    """The name of the folder that all the processes of one worker write their traces to."""
    return f"{process.role}-{process.worker}"


def capture_of(job: Job, process: Process) -> Capture | None:
    if not job.profiling or process.worker is None:
        return None
    return job.profiling.capture(process.role, f"${{scratch}}/{TRACES}/{worker_of(process)}")


def profiled(job: Job, process: Process) -> Process:
    """The process with the flags and variables that its profiler needs, if the job is profiled."""
    if not (capture := capture_of(job, process)):
        return process
    profiler = profiler_of(job)
    argv = (*process.argv, *flags.render(profiler.flags(capture)))
    env, setup = {**process.env, **profiler.env(capture)}, process.setup
    if profiler.key_variable:
        env["INFERSWEEP_KEY_FILE"] = f"${{scratch}}/{KEY}"
        setup += (f'export {profiler.key_variable}="$(cat "$INFERSWEEP_KEY_FILE")"',)
    return replace(process, argv=argv, env=env, setup=setup)


def wrapper(job: Job, process: Process, has_secrets: bool = False) -> tuple[str, ...]:
    """The command that starts the process's own, if there is one."""
    capture = capture_of(job, process)
    if not (job.profiling and capture and capture.tool == NSYS):
        return ()
    return profilers.nsys(capture.folder, job.profiling.nsys_args, has_secrets)
