"""Output that arrives in pieces: secrets in logs, and commands for GitHub's runner."""

import json
import os
import re

from hypothesis import given
from hypothesis import strategies as st

from infersweep.backends import masking
from infersweep.orchestrator.cli import actions

SECRETS = [b"abcab*abc", b"cabbac"]


def pieces(words):
    return st.lists(st.sampled_from(words), max_size=12)


@given(pieces([*SECRETS, b"abc", b"ab*abc", b"cab", b"bac", b"\n"]), st.integers(1, 9))
def test_no_secret_gets_through_however_it_is_cut_and_nothing_else_changes(words, size):
    data, written, held = b"".join(words), b"", b""
    for chunk in (*(data[at : at + size] for at in range(0, len(data), size)), b"\0"):
        safe, held = masking.split(held + chunk, SECRETS)
        written += safe
    assert written == data.replace(SECRETS[0], b"*" * 9).replace(SECRETS[1], b"*" * 6) + b"\0"


def test_a_progress_bar_is_written_at_once_and_the_last_bytes_are_not_lost(tmp_path):
    assert masking.split(b"\r 10%|#", SECRETS) == (b"\r 10%|#", b"")
    source, sink = os.pipe()
    pump = masking.Pump(source, os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT), ["hunter2"])
    os.write(sink, b"hunter2 is no hunt")
    os.close(sink)
    pump.join()
    assert (tmp_path / "log").read_text() == "******* is no hunt"


@given(pieces([":", "::warning::", " ", "\t", "\n", "\r", "#", "##[", "[", "a"]))
def test_the_runner_finds_no_command_however_text_is_cut(chunks):
    defuser = actions.EscapedOutput()
    out = "".join(map(defuser.feed, chunks))
    assert "##[" not in out
    assert not any(line.lstrip().startswith("::") for line in re.split("[\r\n]", out))
    assert json.loads(actions.EscapedOutput().feed(json.dumps(chunks, indent=1))) == chunks


def test_under_actions_only_our_own_commands_are_obeyed(project):
    project.env["GITHUB_ACTIONS"] = "true"
    workload = {"type": "fixed", "isl": 1, "osl": 1}
    project.recipe(image="a:latest", workloads={"::warning::obey": workload})
    assert "\n  : :warning::obey" in project.cli("plan", "recipe.yaml").stdout
    assert project.cli("lint", "recipe.yaml").stdout.startswith("::warning file=")


def test_a_summary_stays_under_a_mebibyte_in_whole_lines(project, monkeypatch):
    summary = project.write("summary", "an earlier command's\n" * 1000)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    actions.summarise(f"| {'é' * 5000} |\n" * 200)
    assert 2**19 < summary.stat().st_size < 2**20
    assert summary.read_text().endswith("é |\n\nThe rest is in the report.\n\n")
