"""InferenceX's master configs. Each line of a search space is one recipe."""

from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from infersweep.orchestrator.foreign.reader import Reader, Translation, located
from infersweep.orchestrator.foreign.srt_benchmarks import AGENTIC_DATASET, GSM8K, fixed_name
from infersweep.orchestrator.inputs.document import Table, merge
from infersweep.orchestrator.inputs.errors import Remark, refuse, suggest

# From the path of an srt-slurm recipe and a selector to what it stands for.
Join = Callable[[Path, str | None], list[Translation]]

_ENGINES = {"sglang": "sglang", "vllm": "vllm", "trt": "trtllm"}
_LABELS = (
    "runner",
    "framework",
    "model-prefix",
    "spec-decoding",
    "kv-offloading",
    "kv-p2p-transfer",
)
_RECIPE_FOLDERS = ("recipes", "../benchmarks/multi_node/srt-slurm-recipes")
_HINTS = {"dram-utilization": "size the offload in the engine's flags"}


def is_master(root: Table) -> bool:
    return any(isinstance(entry, dict) and "scenarios" in entry for entry in root.values())


def translate(root: Table, selector: str | None, join: Join) -> Iterator[Translation]:
    names = [name for name in root if fnmatchcase(name, selector or "*")]
    if not names:
        raise refuse(root.where, f"there is no entry `{selector}`; {suggest(selector or '', root)}")
    for name in names:
        entry = _table(root[name], root)
        seen: Counter[str] = Counter()
        for kind, scenarios in Reader(entry).table("scenarios").items():
            for scenario in _tables(scenarios, entry):
                for line in _tables(scenario.get("search-space"), scenario):
                    # A line inherits its scenario's keys and its entry's.
                    flat = Table(line.where, [*entry.items(), *scenario.items(), *line.items()])
                    yield from _line(name, kind, Reader(flat), join, seen)


def _table(value: Any, parent: Table) -> Table:
    if not isinstance(value, Table):
        raise refuse(parent.where, "expected a mapping below this; compare it with another entry")
    return value


def _tables(value: Any, parent: Table) -> list[Table]:
    return [_table(item, parent) for item in (value if isinstance(value, list) else [None])]


def _line(
    name: str, kind: str, reader: Reader, join: Join, seen: Counter[str]
) -> Iterator[Translation]:
    for key in ("scenarios", "search-space", "multinode", "disagg", "router"):
        reader.take(key)
    typed = [
        str(s)
        for role in ("prefill", "decode")
        for s in reader.items(f"{role}.additional-settings")
    ]
    settings = {key: value for key, _, value in (setting.partition("=") for setting in typed)}
    own = _own(name, kind, reader)
    wanted, copy = settings.pop("CONFIG_FILE", None), settings.pop("EVAL_CONFIG_FILE", None)
    found = _find(wanted, reader, join)
    if settings.pop("SYNTHETIC_ACCEPTANCE", None) == "true":
        own["acceptance"] = {"length": settings.pop("SYNTHETIC_ACCEPTANCE_LENGTH", None)}
    if found:
        for key in settings:
            reader.note(
                "not-honoured", "prefill", f"the setting {key} is not honoured; the recipe decides"
            )
    else:
        what = f"the recipe {wanted} is not beside this file; put it there"
        script = (
            f"its flags live in {' or else '.join(_scripts(kind, reader))}; `import` that script "
            "and this entry, and copy its `args` and `env`"
        )
        own["topologies"][0]["missing"] = {"flags": what if wanted else script}
        # With their flags unknown, two lines that look alike cannot be taken for one.
        own["labels"] |= {**settings, "entry": name}
        shape = {**own["topologies"][0], "concurrency": None}
        points = [
            repr((own["labels"], own["workloads"], shape, c)) for c in reader.items("conc-list")
        ]
        seen.update(points)
        if (times := max(map(seen.__getitem__, points), default=1)) > 1:
            own["labels"]["occurrence"] = times
    line = reader.finish(own | ({"eval": GSM8K} if copy else {}), _HINTS)
    yield from [_joined(line, recipe) for recipe in found] or [line]


def _scripts(kind: str, reader: Reader) -> list[str]:
    """The scripts that InferenceX's runners look for, in order, or else the one that is there."""
    runner = str(reader.text("runner", "")).removeprefix("cluster:").partition("-")[0]
    framework, is_agentic = reader.required("framework"), kind != "fixed-seq-len"
    stem = f"{reader.text('model-prefix', '*')}_{reader.text('precision', '*')}_{runner or '*'}"
    if reader.peek("prefill"):
        return [f"benchmarks/multi_node/{'agentic/' * is_agentic}{stem}_{framework}.sh"]
    stem = f"benchmarks/single_node/{'agentic' if is_agentic else 'fixed_seq_len'}/{stem}"
    end = "_mtp.sh" if reader.text("spec-decoding", "none") != "none" else ".sh"
    names = [f"{stem}_{framework}{end}", *([] if framework in ("trt", "atom") else [stem + end])]
    above = Path(reader.root.where.file).resolve().parents[:3]
    return [name for name in names if any((at / name).is_file() for at in above)][:1] or names


def _own(name: str, kind: str, reader: Reader) -> dict[str, Any]:
    """What the master config alone says."""
    framework = reader.required("framework")
    engine = next((_ENGINES[word] for word in framework.split("-") if word in _ENGINES), None)
    if kind == "fixed-seq-len":
        isl, osl = reader.required("isl"), reader.required("osl")
        workloads = {
            fixed_name(isl, osl): {
                "type": "fixed",
                "isl": isl,
                "osl": osl,
                "range_ratio": 0.8,
                "start": "together",
            }
        }
    elif kind == "agentic-coding":
        duration = reader.text("duration", "1h")
        workloads = {
            "agentic": {
                "type": "replay",
                "dataset": AGENTIC_DATASET,
                "duration": duration,
                "start": "together",
            }
        }
    else:
        raise refuse(
            reader.root.where, f"`{kind}` is no scenario; use fixed-seq-len or agentic-coding"
        )
    labels = {key: reader.text(key) for key in _LABELS}
    labels["kv-offload-backend"] = (
        " ".join(map(str, reader.table("kv-offload-backend").values())) or None
    )
    labels["router"] = " ".join(map(str, reader.table("router").values())) or None
    sizes = [reader.number(f"{role}dcp-size", 1) for role in ("", "prefill.", "decode.")]
    labels["dcp-size"] = "/".join(map(str, sizes)) if max(sizes) > 1 else None
    concurrency = (
        reader.items("conc-list")
        or f"{reader.required('conc-start')}..{reader.required('conc-end')}"
    )
    return {
        "version": 1,
        "name": name,
        "model": {"id": reader.required("model"), "precision": reader.text("precision")},
        "image": reader.required("image").replace("#", "/"),
        "engine": engine,
        "command": None if engine else [framework],
        "router": {"type": "dynamo"} if engine and "dynamo" in framework else None,
        "labels": labels,
        "workloads": workloads,
        "topologies": [{**_shape(reader), "concurrency": concurrency}],
    }


def _shape(reader: Reader) -> dict[str, Any]:
    def sizes(at: str) -> dict[str, int]:
        tp, pp, ep, pcp = (reader.number(at + key, 1) for key in ("tp", "pp", "ep", "pcp-size"))
        found = {"dp" if reader.switch(f"{at}dp-attn") else "tp": tp, "pp": pp, "ep": ep}
        found["gpus"] = tp * pp * pcp if pcp > 1 else 1
        return {key: size for key, size in found.items() if size > 1}

    if not reader.peek("prefill"):
        return {"shape": "agg", **sizes("")}
    prefill, decode = sizes("prefill."), sizes("decode.")
    first, second = reader.number("prefill.num-worker"), reader.number("decode.num-worker")
    if not second:
        return {"shape": f"{first}agg", **prefill}
    return {"shape": f"{first}p{second}d", "prefill": prefill, "decode": decode}


def _find(wanted: str | None, reader: Reader, join: Join) -> list[Translation]:
    name, _, selector = (wanted or "").partition(":")
    here, below = Path(reader.root.where.file).parent, name.partition("recipes/")[2]
    places = (
        here / name,
        here.parent / name,
        *(here / folder / below for folder in _RECIPE_FOLDERS),
    )
    path = next((place for place in places if name and place.is_file()), None)
    return join(path, selector or None) if path else []


def _joined(line: Translation, recipe: Translation) -> Translation:
    """The recipe is what ran. The master config gives the load, and resolves aliases."""
    ours, theirs = line.document, recipe.document
    ((name, workload),) = ours["workloads"].items()
    (typed,) = theirs["workloads"].values()
    if typed["type"] == workload["type"]:
        lengths = {key: workload[key] for key in ("isl", "osl") if key in workload}
        workload = merge(typed, located(lengths, workload.where))
    capped = theirs["topologies"][0].get("request_rate")
    given = {"max_concurrency" if capped else "concurrency": ours["topologies"][0]["concurrency"]}
    topology = merge(theirs["topologies"][0], located(given, ours.where))
    topology["missing"] = {
        k: v for k, v in topology.get("missing", {}).items() if k not in ("concurrency", "workload")
    }
    topology["missing"] = located(topology["missing"], topology.where)
    over = {key: ours.get(key) for key in ("name", "labels", "eval", "acceptance")}
    over["model"] = None if "/" in theirs["model"]["id"] else {"id": ours["model"]["id"]}
    over["image"] = None if ":" in theirs.get("image", "") else ours["image"]
    document = merge(theirs, located({**over, "topologies": [topology]}, ours.where))
    document["workloads"] = located({name: workload}, ours.where)
    notes: list[Remark] = [*line.notes, *(note for note in recipe.notes if note.rule != "assumed")]
    return Translation(document, notes)
