"""Findings, for people, for programs and for GitHub Actions."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import IO

from infersweep.orchestrator.cli import EXIT_FAILED, actions
from infersweep.orchestrator.inputs.errors import InputError, Problem
from infersweep.orchestrator.lint.linter import Finding, lint
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import outline_sweep
from infersweep.orchestrator.runs.logs import one_line


def lint_command(options: SweepOptions, as_json: bool) -> int:
    problems: list[Problem] = []
    sweep = outline_sweep(options, problems=problems)
    findings = lint(sweep.files, sweep.cluster, sweep.drafts)
    if as_json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=1))
    if not as_json or actions.in_actions():
        show(findings, sys.stderr if as_json else sys.stdout)
    if problems:
        raise InputError(*problems)
    errors = sum(finding.severity == "error" for finding in findings)
    print(f"{errors} error(s), {len(findings) - errors} warning(s)", file=sys.stderr)
    return EXIT_FAILED if errors else 0


def show(findings: Sequence[Finding], out: IO[str]) -> None:
    for f in findings:
        if actions.in_actions():
            print(
                actions.annotation(f.severity, f.rule, one_line(f.message), f.file, f.line),
                file=out,
            )
        else:
            print(one_line(str(f)), file=out)
