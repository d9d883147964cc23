"""Where models are kept, which of their files are fetched, and what counts as progress."""

import os
import time
from types import SimpleNamespace

import pytest

import infersweep
from infersweep.orchestrator.checking.downloads import download_models, wanted_by
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.monitor.server import patience
from infersweep.orchestrator.monitor.server.diagnosis import Diagnosis
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.runners.server.signatures import advance_in
from infersweep.runners.weights import Download, wanted
from support import hub
from support.project import TINY

PODS = {"backend": "kubernetes", "gpus_per_node": 8, "runner_image": "r:1"}
PODS["storage"] = {"claim": "results"}
PYXIS = {"backend": "slurm", "gpus_per_node": 8, "container": "pyxis"}
HERE = {"backend": "local"}


def sweep(cluster=HERE, **keys):
    recipe = {"version": 1, "name": "r", "model": hub.MODEL, "engine": "vllm", "image": "e:1"}
    recipe |= {"workloads": {"w": TINY}, "topologies": [{"shape": "agg", "concurrency": 1}]}
    return infersweep.plan(recipe | keys, cluster=cluster)._sweep


@pytest.mark.parametrize(
    ("cluster", "keys", "folder"),
    [
        (HERE, {}, "/home/hub"),
        (PYXIS, {}, "/home/hub"),
        (PYXIS | {"cache": "/big"}, {"image": None}, "/big/hub"),
        (PYXIS | {"mounts": ["/big:/in"]}, {"env": {"HF_HOME": "/in/hf"}}, "/big/hf/hub"),
        (PYXIS, {"env": {"HF_HOME": "/lost"}}, None),
        (PYXIS | {"cache": "none"}, {}, None),
        (PODS, {}, "/infersweep/cache/hub"),
        (PODS | {"cache": "models"}, {}, "/infersweep-cache/hub"),
        (PODS | {"cache": "models", "claims": {"models": "/m"}}, {}, "/m/hub"),
        (HERE, {"model": "/models/b"}, None),
        (HERE | {"models": {hub.MODEL: "/models/b"}}, {}, None),
        (HERE, {"env": {"VLLM_USE_MODELSCOPE": "true"}}, None),
        (HERE, {"engine": "mocker"}, None),
    ],
)
def test_a_model_is_downloaded_to_where_its_server_will_look(monkeypatch, cluster, keys, folder):
    monkeypatch.setenv("HF_HUB_CACHE", "/home/hub")
    planned = sweep(cluster, **keys)
    found = wanted_by(planned.jobs, planned.cluster)
    assert [each.download.folder for each in found] == ([folder] if folder else [])


def test_a_draft_model_comes_too_and_dummy_weights_do_not():
    args = {"speculative-config": {"model": "a/draft"}, "revision": "v2"}
    planned = sweep(args=args, matrix={"args.load-format": ["auto", "dummy"]})
    found = [each.download for each in wanted_by(planned.jobs, planned.cluster)]
    assert [(each.model, each.revision, each.weights) for each in found] == [
        (model, revision, weights)
        for weights in (True, False)
        for model, revision in (("a/draft", None), (hub.MODEL, "v2"))
    ]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, ["model-1.safetensors"]),
        ({"reads_mistral": True}, ["consolidated.safetensors"]),
        ({"weights": False}, []),
    ],
)
def test_one_form_of_the_weights_is_fetched(options, chosen):
    files = ["config.json", "model-1.safetensors", "consolidated.safetensors", "pytorch_model.bin"]
    files += ["original/model.safetensors", "model.gguf"]
    assert wanted(Download("a/b", None, "", **options), files) == ["config.json", *chosen]


def test_what_the_hub_refuses_or_the_disk_cannot_hold_stops_the_run(tmp_path, monkeypatch):
    def download(**keys):
        planned = sweep({**HERE, "cache": str(tmp_path)}, **keys)
        return download_models(planned, planned.jobs, tmp_path, lambda *_: None)

    monkeypatch.delenv("HF_HUB_OFFLINE")
    with hub.hub() as served:
        monkeypatch.setenv("HF_ENDPOINT", served.url)
        with pytest.raises(infersweep.InputError, match="cannot download a/gated: it is gated"):
            download(model="a/gated")
        served.sizes[hub.WEIGHTS] = 10**15
        with pytest.raises(infersweep.InputError, match=r"takes 1,000,000.0 GB.*another `cache`"):
            download()
    assert not served.downloads
    assert [note.rule for note in download()] == ["not-downloaded"]


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("Loading safetensors checkpoint shards:  12% Completed | 20/163 [00:41<04:53]", b"12%"),
        ("INFO 12-31 10:00:01 captured 7/67", b"7/67"),
        ("loading shard 3 of 10", b"3 of 10"),
        ("2026/12/31 10:00:01 [api.py:12] Waiting for 1 local core engine to start", None),
        ('127.0.0.1:5 - "GET /health HTTP/1.1" 503 1/2', None),
    ],
)
def test_the_count_of_a_progress_bar_is_found(line, count):
    assert advance_in(line.encode()) == count


@pytest.mark.parametrize(
    ("doing", "fault", "minutes"),
    [
        ("nothing", Fault.HUNG, 16),
        ("chatter", Fault.HUNG, 31),
        *((doing, Fault.HUNG, 66) for doing in ("bar", "download", "reading")),
        ("endless bar", Fault.TIME_LIMIT, 151),
    ],
)
def test_a_start_that_makes_progress_is_waited_for(tmp_path, monkeypatch, doing, fault, minutes):
    """It goes on for an hour. Silence is allowed 15 minutes, a start 30, and a pause then 5."""
    planned, now = sweep({**HERE, "cache": str(tmp_path)}), [time.time()]
    for clock in ("time", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    (job,), folder, diagnosis = planned.jobs, AttemptFolder(tmp_path), Diagnosis(())
    folder.make()
    (log := folder.log("agg-0")).touch()
    diagnosis.follow("agg-0", log)
    request = request_for(job, planned.cluster, "", 1)
    waiting = patience.Patience(
        SimpleNamespace(
            job=job,
            folder=folder,
            assignment=SimpleNamespace(cluster=planned.cluster, request=request),
            watch=SimpleNamespace(diagnosis=diagnosis, processes={"agg-0": None}),
        )
    )
    blob = tmp_path / "hub/models--scripted--model/blobs/1.incomplete"
    written = {"download": blob, "reading": folder.scratch / "moving"}.get(doing)
    minute, failure = 0, None
    while not failure:
        minute, now[0] = minute + 1, now[0] + 60.001
        if written and minute <= 61:
            written.parent.mkdir(parents=True, exist_ok=True)
            written.touch()
            os.utime(written, (now[0], now[0]))
        elif doing == "chatter" or (doing == "bar" and minute <= 61) or doing == "endless bar":
            with log.open("a") as file:
                print("still waiting" if doing == "chatter" else f"shard {minute}/999", file=file)
        diagnosis.scan(now=True)
        failure = waiting.lost("no answer", is_unwell=False)
    assert failure.fault is fault
    assert minute == pytest.approx(minutes, abs=1)
