"""Bad input is refused with its file, its line and a fix."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.inputs.errors import InputError
from support.project import plan

GOOD = """\
version: 1
name: good
model: org/model
engine: command
command: [serve, "${port}"]
args:
  max-model-len: 4096
workloads:
  chat: {type: fixed, isl: 128, osl: 32}
topologies:
  - shape: agg
    concurrency: 1..8
"""
FIXED = "{type: fixed, isl: 128, osl: 32}"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


def refusal(path, *settings, **selection):
    with pytest.raises(InputError) as caught:
        plan(path, *settings, **selection)
    return str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "line", "fix"),
    [
        ("topologies", "topolgies", 10, "did you mean `topologies`?"),
        ("concurrency:", "concurency:", 12, "did you mean `concurrency`?"),
        ("osl: 32", "osl: 32, requests-per-user: 2", 9, "did you mean `requests_per_user`?"),
        ("engine: command", "engine: command\nname: again", 5, "repeated (first at"),
        ("4096", "4096\n  --max_model_len: 1", 8, "keep only one"),
        ("shape: agg", "shape: 0p1d", 11, "has 0 prefill workers; give each role 1"),
        ("1..8", "512..1", 12, "write 1..512"),
        ("1..8", "0", 12, "stay between 1 and"),
        ("1..8", "1,024", 12, "write it like 8"),
        ("1..8", "[]", 12, "write it like"),
        ("1..8", "1\n    tp: eight", 13, "write a whole number"),
        ("1..8", "1\n    workloads: [chta]", 13, "did you mean `chat`?"),
        ("1..8", "1\n    prefill: {tp: 2}", 13, "use a shape like 1p1d"),
        ("engine: command", "engine: comand", 4, "did you mean `command`?"),
        ("version: 1", "version: 2", 1, "upgrade"),
        ("name: good\n", "", 1, "`name` is missing; add it"),
        (FIXED, "{type: replay, trace: nowhere/}", 9, "nowhere; give a path relative"),
        (FIXED, "{type: replay, trace: r.yaml, isl: 3}", 9, "remove it"),
        (FIXED, "{type: replay, dataset: sharegpt, duration: soon}", 9, "90m"),
        (FIXED, "{type: fixed, isl: 128}", 9, "add them"),
        ("4096", '"${isll}"', 7, "did you mean `isl`?"),
        ("4096", "\"${__import__('os').getpid()}\"", 7, "use only names"),
        ("4096", '"${2 ** 999}"', 7, "use only names"),
        ("4096", '"${isl / 0}"', 7, "change the divisor"),
        ("4096", '"${port + 1}"', 7, "on its own"),
        ("4096", '"${isl"', 7, "add the `}`"),
        ("4096", """'{"a": 1,}'""", 7, "not valid JSON"),
        ("4096", "\u201cfp8\u201d", 7, "type plain ones"),
        ("4096", "!!python/object:os.system x", 7, "remove it"),
        ('"${port}"', "${port}", 5, "in quotes"),
        ("  max", "\tmax", 7, "not tabs"),
        ("good", "go\x07od", 2, "remove it"),
        ("args:", "env: {A: [1]}\nargs:", 6, "put the value in quotes"),
        ("args:", "eval: {tasks: [gsm8k], min_score: 92}\nargs:", 6, "less than or equal to 1"),
        ("args:", "eval: {tasks: [no/task.yaml]}\nargs:", 6, "give a path relative"),
        ("args:", "extends: [r.yaml]\nargs:", 6, "cycle (r.yaml -> r.yaml); remove"),
        ("args:", "extends: [nowhere.yaml]\nargs:", 6, "give a path relative"),
        ("args:", "endpoint: http://me:pw@host\nargs:", 6, "api_key_env"),
        ("args:", "---\nargs:", 6, "a file of its own"),
        pytest.param("4096", "[" * 100_000, 7, "limit of 32 levels", id="nesting"),
        pytest.param("args:", LAUGHS + "args:", 21, "limit of 200,000 values", id="aliases"),
        pytest.param("args:", "#" * 2**21 + "\nargs:", 1, "limit of 2 MiB", id="size"),
    ],
)
def test_refused_with_file_line_and_fix(project, old, new, line, fix):
    assert old in GOOD
    path = project.write("r.yaml", GOOD.replace(old, new))
    message = refusal(path)
    assert message.startswith(f"{path}:{line}: ")
    assert fix in message


def test_too_many_points(project):
    recipe = project.recipe(concurrency=list(range(1, 1001)))
    workloads = ", ".join(f"w{n}: {{type: fixed, isl: {n}, osl: 1}}" for n in range(1, 101))
    assert "limit of 100,000 points" in refusal(recipe, f"workloads={{{workloads}}}")


def test_an_error_in_a_base_names_the_base(project):
    base = project.write("family/base.yaml", "# shared\ntimeouts: {stal: 5m}\n")
    message = refusal(project.write("r.yaml", GOOD + "extends: family/base.yaml\n"))
    assert message == f"{base}:2: unknown key `stal`; did you mean `stall`?"


def test_a_cycle_through_two_files(project):
    other = project.write("other.yaml", "\nextends: [r.yaml]\n")
    message = refusal(project.write("r.yaml", GOOD + "extends: [other.yaml]\n"))
    assert message.startswith(
        f"{other}:2: `extends` forms a cycle (r.yaml -> other.yaml -> r.yaml)"
    )


def test_a_bad_trace_names_its_own_line(project):
    trace = project.write("t.jsonl", '{"input_length": 5}\n\n{"output_length": 5}\n')
    path = project.write("r.yaml", GOOD.replace(FIXED, "{type: replay, trace: t.jsonl}"))
    assert refusal(path).startswith(f'{trace}:3: a request lacks "input_length"')


@pytest.mark.parametrize(
    ("data", "line", "said"),
    [
        (b"", 1, "is empty"),
        (b'{"question": "a"}\n{"quest', 2, "not valid JSON"),
        ('{"question": "a"}\r\n{"question": "\xe9"}\r\n'.encode("cp1252"), 2, "as UTF-8"),
    ],
)
def test_a_tasks_bad_data_names_its_own_line(project, data, line, said):
    path = project.write("r.yaml", GOOD + f"eval: {{tasks: {project.sums_task()}}}")
    (file := project.folder / "tasks/data/sums.jsonl").write_bytes(data)
    assert refusal(path).startswith(f"{file}:{line}: ")
    assert said in refusal(path)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"input_length": 40, "hash_ids": [1, 2, 3]}', "set `isl-block-size`"),
        ('{"input_length": 40, "hash_ids": "1"}', "a list of numbers"),
        ('{"payload": {"messages": []}}', "set `cache_bust: none`"),
    ],
)
def test_a_trace_that_aiperf_would_crash_on(project, line, said):
    project.write("t.jsonl", line)
    path = project.write("r.yaml", GOOD.replace(FIXED, "{type: replay, trace: t.jsonl}"))
    assert said in refusal(path)


def test_a_multiple_choice_task(project):
    project.write("t.yaml", "task: pick\noutput_type: multiple_choice\n")
    path = project.write("r.yaml", GOOD + "eval: {tasks: t.yaml}")
    assert "cannot score a multiple_choice task" in refusal(path)


@pytest.mark.parametrize(
    ("settings", "selection", "expected"),
    [
        (["thinkng=true"], {}, "--set thinkng: unknown key `thinkng`; did you mean `thinking`?"),
        (["thinking"], {}, "--set thinking: expected key=value"),
        (["topologies.3.tp=2"], {}, "--set topologies.3.tp: `3` is no index"),
        ([], {"concurrency": "8..2"}, "--concurrency: `8..2` runs backwards"),
        ([], {"workloads": ["chat,chatt"]}, "--workload: no recipe has `chatt`"),
        ([], {"shapes": ["1p1d"]}, "--shape: no recipe has `1p1d`"),
        ([], {"kinds": ["eval"]}, "the filters leave no point"),
    ],
)
def test_bad_options(project, settings, selection, expected):
    assert expected in refusal(project.write("r.yaml", GOOD), *settings, **selection)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"topologies": [{"shape": "0p1d", "concurrency": 1}]}, "0 prefill workers"),
        ({"topologies": [{"shape": "1p1d", "concurrency": 1}]}, "add a `router`"),
        ({"eval": {"tasks": ["gsm8kk"]}}, "did you mean `gsm8k`?"),
        ({"eval": {"tasks": ["hellaswag"]}}, "cannot score a multiple_choice task"),
        ({"api_key_env": "NEVER_SET"}, "NEVER_SET is not set; export it"),
        ({"model": "/no/such/model"}, "there is no folder /no/such/model"),
    ],
)
def test_run_exits_2_and_submits_nothing(project, keys, expected):
    project.recipe(**keys)
    result = project.cli("run", "recipe.yaml", status=2)
    assert result.stderr.startswith("error: recipe.yaml:")
    assert expected in result.stderr
    assert not (project.folder / "runs").exists()


JUNK = st.sampled_from(
    ["", "[]", "{}", "~", "[[1]]", "{a: [b]}", "-1", "x", "1e999", "*a", "'", "?"]
)


@given(st.integers(0, 11), JUNK, st.sampled_from(["", "router", "roles", "overrides", "eval"]))
def test_no_value_causes_anything_but_a_refusal(tmp_path_factory, index, junk, extra):
    lines = GOOD.splitlines()
    if extra:
        lines.append(f"{extra}: {junk}")
    else:
        lines[index] = f"{lines[index].partition(':')[0]}: {junk}"
    path = tmp_path_factory.mktemp("junk") / "r.yaml"
    path.write_text("\n".join(lines))
    with contextlib.suppress(InputError):
        assert plan(path)
