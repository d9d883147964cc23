"""`nightly`: a fail-fast sweep against the last good ones, fit for cron."""

import io
import os
import sys
import traceback
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO

import httpx

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.cli import EXIT_BAD_INPUT, EXIT_FAILED, actions, running
from infersweep.orchestrator.cli.progress import say
from infersweep.orchestrator.control.supervision.conclusion import catch_up
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.history.regression.comparison import NEW_BASELINE
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import Sweep, plan_sweep
from infersweep.orchestrator.runs.folder import BASELINE, RunFolder, check_link, point_link
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.orchestrator.runs.state import read_states

WEBHOOK_CHARACTERS = 3000


def nightly(options: SweepOptions, runs: Path, webhook_env: str | None, check: bool = True) -> int:
    if webhook_env and not os.environ.get(webhook_env):
        raise refuse(Where("--webhook-env"), f"the variable {webhook_env} is not set; export it")
    results, progress, status = io.StringIO(), io.StringIO(), None
    # The URL leaves the environment, so that nothing which this process starts can see it.
    secrets, news = [Secrets([webhook_env or ""])], list[str]()
    webhook = os.environ.pop(webhook_env) if webhook_env else None
    try:
        with ExitStack() as stack:
            if not actions.in_actions():  # There the log is wanted, and mails nobody.
                stack.enter_context(redirect_stderr(progress))
            stack.enter_context(redirect_stdout(results))
            status = _night(options, runs, check, secrets, news)
    finally:
        error = sys.exception() if status is None else None
        if error:
            said = traceback.format_exception_only(error)[-1].strip()
            print(f"the nightly ended unexpectedly: {one_line(said)}", file=results)
            if not isinstance(error, OSError):  # That says enough, and is no fault of the code.
                traceback.print_exception(error, file=progress)
        text, before = results.getvalue(), progress.getvalue()
        for each in secrets:
            text, before = each.mask(text), each.mask(before)
        if status != 0 or actions.in_actions():
            print(before, end="", file=sys.stderr)
            print(text, end="")
        elif news:
            print(*news, sep="\n")
        if status != 0 and webhook:
            _post(webhook, status or EXIT_FAILED, text or before)
        if isinstance(error, Exception):  # It has been told, without the secrets.
            raise SystemExit(EXIT_FAILED) from error
    return status


def _night(
    options: SweepOptions, runs: Path, check: bool, secrets: list[Secrets], news: list[str]
) -> int:
    """Adds to `secrets` those of the sweep, and to `news` what even a good night tells."""
    try:
        if not (lock := _lock(runs)):
            last = Path(os.path.realpath(runs / "unfinished"))
            stop = f"; if it hangs, `infersweep cancel {last}` ends it" * last.exists()
            say(f"the last nightly in {runs} is still running, so this one is skipped{stop}")
            return EXIT_FAILED
        with lock:
            sweep = plan_sweep(options)
            secrets.append(Secrets.of(sweep.cluster, sweep.jobs))
            return _sweep(sweep, runs, check, news)
    except InputError as error:
        print(error)
        return EXIT_BAD_INPUT


def _lock(runs: Path) -> IO[str] | None:
    try:
        runs.mkdir(parents=True, exist_ok=True)
        return try_lock(runs / "nightly.lock")
    except OSError as error:
        raise refuse(Where(str(runs)), f"{error.strerror}; choose another --runs") from error


def _sweep(sweep: Sweep, runs: Path, check: bool, news: list[str]) -> int:
    if searched := next((file for file in sweep.files if file.recipe.search), None):
        fix = "give it the recipe that a search has left, or --set search=none"
        raise refuse(searched.where("search"), f"a nightly needs the same points each night; {fix}")
    if (runs / "unfinished").exists():  # That nightly was killed, and its jobs may live on.
        running.cancel(runs / "unfinished")
    check_link(link := runs / BASELINE)
    check_link(runs / "unfinished")
    if link.is_symlink() and not link.exists():
        message = (
            "points to a run that is gone; `accept` another, or delete the link to start afresh"
        )
        raise refuse(Where(str(link)), message)
    if link.is_dir():
        catch_up(runs)
    baseline = link if link.exists() else None
    run = running.create(sweep, runs, fail_fast=True, baseline=baseline, nightly=True, check=check)
    if not isinstance(run, RunFolder):
        return run
    point_link(runs / "unfinished", run.path)
    status = running.supervise(run, is_watched=actions.in_actions())
    (runs / "unfinished").unlink()
    if status == 0:
        point_link(link, run.path)
        if (verdict := verdict_of(run, read_states(run))) and verdict.other_start:
            news.append(f"{run.path.name}: {NEW_BASELINE}")
    return status


def _post(url: str, status: int, said: str) -> None:
    """The URL is a secret, so no error may quote it. Chat services read `<` as markup."""
    text = f"infersweep nightly failed (exit {status})\n{said[-WEBHOOK_CHARACTERS:]}"
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    try:
        httpx.post(url, json={"text": text, "status": status}, timeout=30).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        print(f"the webhook could not be told ({type(error).__name__})", file=sys.stderr)
