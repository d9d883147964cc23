"""One HTML file that works offline."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import orjson

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting.page_data import Origin, data_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.gpu_time import GpuTime

HERE = Path(__file__).parent
PAGE = HERE / "page"
# Each uses only those before it.
SCRIPTS = (
    *("text", "points", "view", "ranking", "elements", "charts", "controls", "targets"),
    *("answers", "load", "table", "panel", "trend", "accuracy", "matrix", "search", "time", "main"),
)


def may_replace(path: Path) -> bool:
    """Whether there is no file yet, or a report of ours."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return b"<title>infersweep" in file.read(4096)


def write_html(
    path: Path,
    samples: Sequence[Sample],
    times: Mapping[str, GpuTime],
    verdicts: Mapping[str, Sequence[str]] | None = None,
    targets: Sequence[Target] = (),
    origins: Mapping[str, Origin] | None = None,
) -> None:
    """`verdicts` has the lines of each run's gate, with the verdict itself last.

    The page opens with `targets`, or else with those of the recipes.
    """
    data = orjson.dumps(data_of(samples, times, verdicts or {}, targets, origins or {}))
    data = data.replace(b"<", b"\\u003c")  # So that no user's text can end the script.
    plotly = find_spec("plotly")  # Importing it would take a second, and only its script is wanted.
    assert plotly and plotly.origin
    scripts = (
        (Path(plotly.origin).parent / "package_data/plotly.min.js").read_bytes(),
        b"\n".join((PAGE / f"{name}.js").read_bytes() for name in SCRIPTS),
    )
    body = b'<script id="data" type="application/json">%s</script>\n' % data
    body += b"".join(b"<script>%s</script>\n" % script for script in scripts)
    page, style = ((PAGE / name).read_bytes() for name in ("index.html", "style.css"))
    storage.write_bytes(
        path, page.replace(b"/* style */", style).replace(b"<!-- scripts -->", body)
    )
