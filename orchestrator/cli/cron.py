"""What makes `nightly` fit for cron: it is quiet when all is well, and can post a failure."""

import io
import os
import sys
import traceback
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path

import httpx
import typer

from infersweep.orchestrator.cli import EXIT_BAD_INPUT, EXIT_FAILED, actions
from infersweep.orchestrator.cli.observers import Cron
from infersweep.orchestrator.cli.views.messages import say
from infersweep.orchestrator.cli.views.results import conclude
from infersweep.orchestrator.control.plans import Plan
from infersweep.orchestrator.history.regression.comparison import NEW_BASELINE
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.lint.linter import LintError
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.secrets import Secrets

WEBHOOK_CHARACTERS = 3000


def run_quietly(
    options: SweepOptions, runs: Path, webhook_env: str | None, check: bool = True
) -> int:
    if webhook_env and not os.environ.get(webhook_env):
        raise refuse(Where("--webhook-env"), f"the variable {webhook_env} is not set; export it")
    results, progress, status = io.StringIO(), io.StringIO(), None
    # The URL leaves the environment, so that nothing which this process starts can see it.
    cron, news = Cron(runs, Secrets([webhook_env or ""])), list[str]()
    webhook = os.environ.pop(webhook_env) if webhook_env else None
    try:
        with ExitStack() as stack:
            if not actions.in_actions():  # There the log is wanted, and mails nobody.
                stack.enter_context(redirect_stderr(progress))
            stack.enter_context(redirect_stdout(results))
            status = _night(Plan(options, runs, cron), check, news)
    finally:
        error = sys.exception() if status is None else None
        if error:
            said = traceback.format_exception_only(error)[-1].strip()
            print(f"the nightly ended unexpectedly: {one_line(said)}", file=results)
            if not isinstance(error, OSError):  # That says enough, and is no fault of the code.
                traceback.print_exception(error, file=progress)
        text, before = results.getvalue(), progress.getvalue()
        for secrets in cron.secrets:
            text, before = secrets.mask(text), secrets.mask(before)
        if status != 0 or actions.in_actions():
            print(text, end="", flush=True)
            print(before, end="", file=sys.stderr)
        elif news:
            print(*news, sep="\n")
        if status != 0 and webhook:
            _post(webhook, status or EXIT_FAILED, text or before[-WEBHOOK_CHARACTERS:])
        if isinstance(error, Exception):  # It has been told, without the secrets.
            raise SystemExit(EXIT_FAILED) from error
    return status


def _night(plan: Plan, check: bool, news: list[str]) -> int:
    """Returns the exit status, and adds to `news` what even a good night tells."""
    try:
        run = plan.nightly(check=check)
    except typer.Exit as nothing_to_run:
        return nothing_to_run.exit_code
    except BlockingIOError as error:
        say(str(error))
        return EXIT_FAILED
    except LintError:  # Its findings have been shown.
        return EXIT_FAILED
    except InputError as error:
        print(error)
        return EXIT_BAD_INPUT
    if (
        (status := conclude(run.path, unattended=True)) == 0
        and (verdict := run.comparison)
        and verdict.other_start
    ):
        news.append(f"{run.path.name}: {NEW_BASELINE}")
    return status


def _post(url: str, status: int, said: str) -> None:
    """The URL is a secret, so no error may quote it. Chat services read `<` as markup."""
    text = f"infersweep nightly failed (exit {status})\n{said[:WEBHOOK_CHARACTERS]}"
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    try:
        httpx.post(url, json={"text": text, "status": status}, timeout=30).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        print(f"the webhook could not be told ({type(error).__name__})", file=sys.stderr)
