"""A run's outlook in words: as a table of its jobs, and as lines for a log."""

from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.text import Text

from infersweep.orchestrator.cli import tables
from infersweep.orchestrator.history.outlook import JobOutlook, Outlook, Running
from infersweep.orchestrator.runs.gpu_time import amount_of
from infersweep.orchestrator.runs.logs import one_line

NODES_NAMED = 4


def span(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def totals(outlook: Outlook) -> str:
    parts = [f"{span(outlook.elapsed)} so far"]
    if outlook.left is None:
        parts.append("the search decides what is left")
    elif any(job.state in ("waiting", "queued", "running") for job in outlook.jobs):
        parts.append(f"about {span(outlook.left)} left" if outlook.left >= 1 else "due to end")
    return ", ".join([*parts, amount_of(3600 * outlook.gpu_hours)])


def course(point: Running) -> str:
    done = f"{point.requests_done:,}"
    if point.requests_planned:
        done += f" of {point.requests_planned:,}"
    parts = [f"{done} requests done"]
    if point.warmup_done and not point.requests_done:
        parts = [f"warming up, {point.warmup_done:,} requests done"]
    if point.tput_per_gpu:
        parts.append(f"{point.tput_per_gpu:,.1f} tok/s/GPU")
    return ", ".join([*parts, f"{point.errors:,} errors", span(point.elapsed)])


def place(job: JobOutlook) -> str:
    named, more = ",".join(job.nodes[:NODES_NAMED]), len(job.nodes) - NODES_NAMED
    nodes = named and f"on {named}" + f" and {more} more" * (more > 0)
    return " ".join(filter(None, (job.scheduler_id, nodes)))


def lines(outlook: Outlook) -> Iterator[str]:
    """One for the run, and one for each running job."""
    yield f"{tables.counted(outlook.points)}; {totals(outlook)}"
    for job in (job for job in outlook.jobs if job.state == "running"):
        doing = job.activity + (f": {course(job.point)}" if job.point else "")
        yield f"{job.id} ({place(job)}) {doing}"


def jobs_table(jobs: Sequence[JobOutlook]) -> Group:
    """With a line below it for each running point, which would make the table too wide."""
    table = tables.table_of(("job", "topology"), ("GPUs",), ("points", "runs as", "state"))
    for job in jobs:
        cells = (job.id, job.topology, str(job.gpus), tables.counted(job.points), place(job))
        table.add_row(*map(one_line, cells), tables.activity(job.state, job.activity))
    points = [
        Text(one_line(f"{job.id}, {at.workload} at {at.pace}: {course(at)}"), "cyan")
        for job in jobs
        if (at := job.point)
    ]
    return Group(table, "", *points) if points else Group(table)
