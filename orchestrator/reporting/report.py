"""One HTML file that works offline."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import orjson

from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting.page_data import RunFacts, data_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs import storage

PAGE = Path(__file__).parent / "page"


def may_replace(path: Path) -> bool:
    """Whether there is no file yet, or a report of ours."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return b"<title>infersweep" in file.read(4096)


def write_html(
    path: Path, rows: Sequence[Row], runs: Mapping[str, RunFacts], targets: Sequence[Target] = ()
) -> None:
    """The page opens with `targets`, or else with those of the recipes."""
    data = orjson.dumps(data_of(rows, runs, targets))
    data = data.replace(b"<", b"\\u003c")  # So that no user's text can end the script.
    plotly = find_spec("plotly")  # Importing it would take a second, and only its script is wanted.
    assert plotly and plotly.origin
    library = (Path(plotly.origin).parent / "package_data/plotly.min.js").read_bytes()
    scripts = (
        b'<script id="data" type="application/json">%s</script>' % data,
        b"<script>%s</script>" % library,
        b'<script type="importmap">%s</script>' % orjson.dumps({"imports": _modules()}),
        b'<script type="module">import "page/main.js";</script>',
    )
    page, style = ((PAGE / name).read_bytes() for name in ("index.html", "style.css"))
    page = page.replace(b"/* style */", style).replace(b"<!-- scripts -->", b"\n".join(scripts))
    storage.write_bytes(path, page)


def _modules() -> dict[str, str]:
    """Each script as a data URL. That has no folder, so `./x.js` is imported as `page/x.js`."""
    modules = {}
    for file in sorted(PAGE.glob("*.js")):
        source = file.read_bytes().replace(b' from "./', b' from "page/')
        modules[f"page/{file.name}"] = f"data:text/javascript;base64,{b64encode(source).decode()}"
    return modules
