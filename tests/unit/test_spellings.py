"""However a recipe is typed, it plans to the same points."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.inputs import templates, values
from support.project import SHARING_TRACE, plan, point_ids

CLEAN = """\
version: 1
name: clean
model: {id: org/model}
engine: command
command: [serve, --port, "${port}"]
args:
  max-model-len: 4096
  trust-remote-code: true
  enable-x: true
  config: {method: eagle, tokens: 3, strict: false, rate: 2.78, tag: "7"}
workloads:
  chat: {type: fixed, isl: 128, osl: 32}
  agent: {type: replay, dataset: sharegpt, duration: 1h30m}
topologies:
  - {shape: 1p3d, concurrency: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]}
"""
LIST = "[1, 2, 4, 8, 16, 32, 64, 128, 256, 512]"
JSON = """'{"tag": "7", "rate": 2.78, "strict": false, "tokens": 3, "method":"eagle"}'"""
MAPPING = '{method: eagle, tokens: 3, strict: false, rate: 2.78, tag: "7"}'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("version", "\ufeffversion"),
        ("\n", "\r\n"),
        ("\n", "  \n"),
        ("version: 1", "---\nversion: '1'"),
        ("name: clean", "name: renamed"),
        ("{id: org/model}", "org/model"),
        ("engine: command", "engine: Command"),
        ("engine: command\n", ""),
        ('[serve, --port, "${port}"]', "serve --port ${port}"),
        ("1p3d", "1P3D"),
        (LIST, "1..512"),
        (LIST, "1-512"),
        (LIST, "1\u2013512"),
        (LIST, "[512, 1 .. 256, 4]"),
        ("max-model-len", "max_model_len"),
        ("max-model-len", "--max-model-len"),
        ("4096", '"4096"'),
        ("4096", '"${2 * 2048}"'),
        ("code: true", "code: Yes"),
        ("code: true", 'code: "true"'),
        ("enable-x: true", "enable-x: on"),
        (MAPPING, JSON),
        (MAPPING, JSON.replace("3", "${1 + 2}")),
        ("1h30m", "90m"),
        ("1h30m", "5400"),
        ("1h30m", "1.5 hours"),
        ("1h30m", '"01:30:00"'),
        ("type: fixed", "type: Fixed"),
    ],
)
def test_same_ids_as_the_clean_file(project, old, new):
    assert old in CLEAN
    clean = point_ids(plan(project.write("clean.yaml", CLEAN)))
    assert len(clean) == 20
    assert point_ids(plan(project.write("typed.yaml", CLEAN.replace(old, new)))) == clean


def test_utf16_as_powershell_writes_it(project):
    path = project.write("clean.yaml", CLEAN)
    clean = point_ids(plan(path))
    path.write_text(CLEAN, encoding="utf-16")
    assert point_ids(plan(path)) == clean


@pytest.mark.parametrize(
    ("old", "new"), [('{"h', '\ufeff{"h'), ("\n", "\r\n\r\n"), ("\n", "\r"), (", ", " ,\t")]
)
def test_a_trace_has_the_same_ids_however_it_is_saved(project, old, new):
    recipe = project.recipe(workloads={"w": {"type": "replay", "trace": "t.jsonl"}})
    project.write("t.jsonl", SHARING_TRACE)
    clean = point_ids(plan(recipe))
    project.write("t.jsonl", SHARING_TRACE.replace(old, new))
    assert point_ids(plan(recipe)) == clean


def test_values_reach_the_process_as_typed(project):
    extra = "  revision: 1.10\n  mode: off\n  sizes: [1, 2]\n  gone: false\nworkloads:"
    env = "env: {A: off, B: n, C: 1.10, D: 007, E: '', F: '$${HOME}'}\n"
    jobs = plan(project.write("r.yaml", CLEAN.replace("workloads:", extra) + env))
    process = jobs[0].server.processes[0]
    assert process.env == {"A": "off", "B": "n", "C": "1.10", "D": "007", "E": "", "F": "$${HOME}"}
    assert process.argv == (
        *("serve", "--port", "${prefill-0.port}"),
        *("--config", '{"method":"eagle","rate":2.78,"strict":false,"tag":"7","tokens":3}'),
        *("--enable-x", "--max-model-len", "4096", "--mode", "off", "--revision", "1.10"),
        *("--sizes", "1", "2", "--trust-remote-code"),
    )


@given(st.integers(1, 5000), st.integers(0, 5000))
def test_a_range_doubles_and_holds_both_ends(low, more):
    found = values.concurrencies(f"{low}..{low + more}")
    assert (found[0], found[-1]) == (low, low + more)
    assert all(b == 2 * a for a, b in itertools.pairwise(found[:-1]))
    assert len(found) == 1 or found[-2] < found[-1] <= 2 * found[-2]


@given(st.text("${}a $"))
def test_escaped_text_comes_through_both_passes_unchanged(text):
    planned = templates.fill(templates.expand(templates.escape(text), {}), None)
    assert templates.fill(planned, None, last=True) == text
