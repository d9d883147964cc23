"""Rules for what a workload passes to aiperf."""

from pathlib import Path

from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.loads import EvalLoad, Target

_ANY_SERVER = Target("", "", "", False, 0)
# aiperf adds what is typed to what we give.
_ADDITIVE = ("--extra-inputs", "--no-server-metrics", "--no-gpu-telemetry")
_PACING = ("--concurrency", "--arrival-", "--request-rate", "--benchmark-", "--fixed-schedule")
_OTHER_FILES = "would change the files that results are read from"
_OURS = "is set by infersweep, from the recipe's own keys"
_UNFIT = {
    "--api-key": "would be recorded with the run, unlike `api_key_env`",
    "--num-profile-runs": "would run the point several times, which `repeats` does",
    "--request-cancellation-rate": "would leave requests unfinished",
    "--no-streaming": "would leave no time to the first token",
    "--profile-export-prefix": _OTHER_FILES,
    "--profile-export-file": _OTHER_FILES,
    "--export-level summary": _OTHER_FILES,
    **dict.fromkeys(("--model-names", "-m", "-u"), _OURS),
}


def clashes(subject: Subject) -> Found:
    for demand, pace in {
        (d.demand.name, d.pace.kind): (d.demand, d.pace) for d in subject.drafts
    }.values():
        if isinstance(load := demand.load, EvalLoad) or not load.args:
            continue
        given = aiperf.arguments(_ANY_SERVER, load, pace, 0, Path(), Path())[: -len(load.args)]
        ours = {word for word in given if word.startswith("--") and word not in _ADDITIVE}
        for flag, value in zip(load.args, (*load.args[1:], ""), strict=True):
            why = _UNFIT.get(flag) or _UNFIT.get(f"{flag} {value}")
            if pace.is_open and flag.startswith(_PACING):
                why = "would change the pace of an open loop"
            if why := why or (_OURS if flag in ours else None):
                where = subject.file.where(
                    "workloads", demand.name, "client_args", flag.lstrip("-")
                )
                yield where, f"aiperf's `{flag}` {why}"
