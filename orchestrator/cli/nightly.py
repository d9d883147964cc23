"""`nightly`: a fail-fast sweep against the last good one, fit for cron."""

import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import httpx

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.cli import EXIT_BAD_INPUT, running
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import Sweep, plan_sweep
from infersweep.orchestrator.runs.folder import RunFolder, point_link

WEBHOOK_CHARACTERS = 3000


def nightly(options: SweepOptions, runs: Path, webhook_env: str | None, check: bool = True) -> int:
    if webhook_env and not os.environ.get(webhook_env):
        raise refuse(Where("--webhook-env"), f"the variable {webhook_env} is not set; export it")
    try:
        runs.mkdir(parents=True, exist_ok=True)
        lock = try_lock(runs / "nightly.lock")
    except OSError as error:
        raise refuse(Where(str(runs)), f"{error.strerror}; choose another --runs") from error
    if not lock:
        print(
            f"the last nightly in {runs} is still running, so this one is skipped", file=sys.stderr
        )
        return 0
    results, progress = io.StringIO(), io.StringIO()
    with lock, redirect_stdout(results), redirect_stderr(progress):
        try:
            status = _sweep(plan_sweep(options), runs, check)
        except InputError as error:
            status = EXIT_BAD_INPUT
            print(error)
    if status:
        print(progress.getvalue(), end="", file=sys.stderr)
        print(results.getvalue(), end="")
        if webhook_env:
            _post(os.environ[webhook_env], status, results.getvalue() or progress.getvalue())
    return status


def _sweep(sweep: Sweep, runs: Path, check: bool) -> int:
    if (runs / "unfinished").exists():  # That nightly was killed, and its jobs may live on.
        running.cancel(runs / "unfinished")
    baseline = runs / "baseline"
    run = running.create(
        sweep, runs, fail_fast=True, baseline=baseline if baseline.exists() else None, check=check
    )
    if not isinstance(run, RunFolder):
        return run
    point_link(runs / "unfinished", run.path)
    status = running.supervise(run)
    (runs / "unfinished").unlink()
    if status == 0:
        point_link(baseline, run.path)
    return status


def _post(url: str, status: int, said: str) -> None:
    """The URL is a secret, so no error may quote it. Chat services read `<` as markup."""
    text = f"infersweep nightly failed (exit {status})\n{said[-WEBHOOK_CHARACTERS:]}"
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    try:
        httpx.post(url, json={"text": text, "status": status}, timeout=30).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        print(f"the webhook could not be told ({type(error).__name__})", file=sys.stderr)
