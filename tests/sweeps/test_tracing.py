"""Profiles under a stand-in for nsys, of a scripted server that is started as vLLM."""

import sys

from support.project import SERVER, TINY

NSYS = """#!/bin/sh
shift
while case $1 in --*) true ;; *) false ;; esac; do
    case $1 in --output=*) export TRACE_FILE="${1#--output=}.nsys-rep" ;; esac
    shift
done
(until [ -s "$TRACE_FILE" ]; do sleep 0.1; done; sleep 1; printf ", whole" >>"$TRACE_FILE") &
exec "$@"
"""


def test_a_profile_ends_with_its_trace_and_fails_without_one(project):
    programs = {"nsys": NSYS, "vllm": f'#!/bin/sh\nexec {sys.executable} {SERVER} "$@"\n'}
    for name, text in programs.items():
        project.write(name, text).chmod(0o755)
    paths = {name: str(project.folder / name) for name in programs}
    project.write("local.yaml", {"backend": "local", "programs": paths, **project.stand_in()})
    servers = {"traced": {"traces-after": 3}, "late": {"traces-after": 10**9}, "deaf": {}}
    project.recipe(
        {"ttft": 0.05, "enable-prefix-caching": False},
        engine="vllm",
        command=None,
        topologies=[
            {"name": n, "shape": "agg", "concurrency": 1, "args": a} for n, a in servers.items()
        ],
        workloads={"hour": {**TINY, "duration": "1h"}},
        profiling={"tool": "nsys", "duration": "1s"},
        timeouts={"stall": "4s"},
    )
    traced, late, deaf = project.run("--cluster", "local.yaml", "--no-check", status=1)
    (trace,) = traced["traces"]
    assert (traced["status"], (project.latest / trace).read_text()) == (
        "profiled",
        "a trace, whole",
    )
    assert f"trace: {project.latest.resolve() / trace}" in project.output.stdout
    assert late["message"].startswith("agg-0 wrote no trace")
    assert deaf["message"].startswith("the profiler did not start: agg-0 answers HTTP 404")
    assert project.leftovers() == []
