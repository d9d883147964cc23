"""The commands of the production engines. tests/engines runs them."""

import json

import pytest

from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.launches import flags_of
from support.project import ROUTER, TINY, plan

RAW = '{"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2}'
ACCEPTANCE = {"thinking_on": {3: 2.5}, "thinking_off": {3: 3.25}}


@pytest.fixture
def jobs(project):
    def planned(engine, topology, **keys):
        project.write("c.yaml", "backend: slurm\ngpus_per_node: 4\n")
        recipe = {"version": 1, "name": "r", "model": "org/model", "engine": engine}
        recipe |= {"workloads": {"w": TINY}, "topologies": [{"concurrency": 1, **topology}], **keys}
        return plan(project.write("r.yaml", recipe), cluster=project.folder / "c.yaml")

    return planned


def named(job):
    return {process.name: process for process in job.server.processes}


def test_on_slurm_every_trtllm_worker_is_an_mpi_job_with_its_own_file(jobs, project):
    (job,) = jobs("trtllm", {"shape": "2agg", "tp": 2}, router=ROUTER, args={"own": "${port}"})
    for index, worker in enumerate(job.server.processes[:2]):
        ((name, text),) = worker.files.items()
        assert (worker.mpi, worker.argv[0]) == (True, "trtllm-llmapi-launch")
        assert f"${{scratch}}/{name}" in worker.argv
        assert (name, json.loads(text)["own"]) == (
            f"trtllm-agg-{index}.yaml",
            f"${{agg-{index}.port}}",
        )
    (here,) = plan(project.folder / "r.yaml")
    assert here.server.processes[0].argv[0] == "trtllm-serve"  # With no srun, its MPI can spawn.


def test_nginx_gets_no_flag_that_old_releases_lack(jobs):
    (job,) = jobs("vllm", {"shape": "2agg"}, router={"type": "vllm", "replicas": 2})
    nginx = named(job)["nginx"]
    assert nginx.argv == ("nginx", "-c", "${scratch}/nginx.conf")
    assert "error_log stderr;" in nginx.files["nginx.conf"]


def test_vllm_alone_over_two_nodes(jobs):
    (job,) = jobs("vLLM", {"shape": "agg", "tp": 4, "pp": 2}, thinking=False)
    head, follower = job.server.processes
    common = {
        "tensor-parallel-size": 4,
        "pipeline-parallel-size": 2,
        "max-model-len": 16 + 4 + 256,
        "served-model-name": "org/model",
        "nnodes": 2,
        "master-addr": "${agg-0.host}",
        "master-port": "${agg-0.leader_port}",
        "default-chat-template-kwargs": job.points[0].load.body["chat_template_kwargs"],
    }
    assert head.argv[:3] == ("vllm", "serve", "org/model")
    address = {"host": "${agg-0.host}", "port": "${agg-0.port}"}
    assert flags_of(head.argv) == {**common, "node-rank": 0, **address}
    assert flags_of(follower.argv) == {**common, "node-rank": 1, "headless": True}
    assert follower.env["VLLM_HOST_IP"] == "${agg-0-1.host}"
    assert common["default-chat-template-kwargs"]["thinking_mode"] == "disabled"


def test_vllm_behind_dynamo_with_data_parallelism(jobs):
    topology = {"shape": "1p1d", "prefill": {"dp": 2}, "decode": {"dp": 8, "ep": True}}
    processes = named(jobs("vllm", topology, router="dynamo")[0])
    second = flags_of(processes["decode-0-1"].argv)
    assert second.items() >= {"data-parallel-start-rank": 4, "data-parallel-size-local": 4}.items()
    assert second["data-parallel-hybrid-lb"] and second["enable-expert-parallel"]
    assert second["kv-transfer-config"]["kv_connector"] == "NixlConnector"
    assert processes["decode-0-1"].env["VLLM_NIXL_SIDE_CHANNEL_PORT"] == "${decode-0-1.nixl_port}"

    ranks = named(jobs("vllm", topology, router="dynamo", dp_launch="per_rank")[0])["decode-0-5"]
    assert (ranks.node, ranks.gpus, flags_of(ranks.argv)["data-parallel-rank"]) == (2, (1,), 5)


def test_sglang_behind_its_router(jobs):
    topology = {"shape": "1p2d", "prefill": {"dp": 8, "ep": True}, "decode": {"tp": 2}}
    (job,) = jobs("sglang", topology, router="sglang", thinking=True)
    processes = named(job)
    follower = flags_of(processes["prefill-0-1"].argv)
    sizes = {f"{kind}-parallel-size": 8 for kind in ("tensor", "expert")}
    assert follower.items() >= {**sizes, "attn-dp-size": 8, "node-rank": 1}.items()
    assert follower["enable-metrics"] and follower["enable-cache-report"]
    assert follower["dist-init-addr"] == "${prefill-0.host}:${prefill-0.leader_port}"
    assert processes["decode-1"].env["SGLANG_DEFAULT_THINKING"] == "1"
    assert processes["router"].argv[3:9] == (
        *("--pd-disaggregation", "--prefill", "http://${prefill-0.host}:${prefill-0.port}"),
        *("${prefill-0.bootstrap_port}", "--decode", "http://${decode-0.host}:${decode-0.port}"),
    )
    assert [p.name for p in job.server.processes if p.registers] == [
        "prefill-0",
        "decode-0",
        "decode-1",
    ]


@pytest.mark.parametrize(
    ("keys", "old"),
    [
        ({}, False),
        ({"image": "lmsysorg/sglang:v1.0.1-cu130"}, False),
        ({"image": "lmsysorg/sglang:latest"}, False),
        ({"image": "lmsysorg/sglang:nightly-dev-cu13-20261220-0abe6a85"}, False),
        ({"image": "lmsysorg/sglang:v0.5.12.post1"}, True),
        ({"image": f"lmsysorg/sglang:v0.5.14-cu130@sha256:{'20261231' * 8}"}, True),
        ({"image": "lmsysorg/sglang:nightly-dev-cu13-20260528-0abe6a85"}, True),
        ({"image": "rocm/sgl-dev:v0.5.8-rocm700-mi35x-20260210"}, True),
        ({"image": "rocm/7.0:rocm7.0.1_ubuntu_22.04_sglang-0.5.2"}, True),
        ({"image": "/images/lmsysorg+sglang+v0.5.8.sqsh"}, True),
        ({"image": "nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.2.0"}, True),
        ({"image": "nvcr.io/nvidia/sglang:26.01-py3"}, True),
        ({"image": "team/serving:12", "engine_version": "0.5.17"}, True),
        ({"image": "lmsysorg/sglang:v0.5.12", "engine_version": "1.0.1"}, False),
        ({"args": {"enable-dp-attention": True}}, True),
    ],
)
def test_sglangs_data_parallelism_is_spelt_for_its_release(jobs, keys, old):
    (worker,) = jobs("sglang", {"shape": "agg", "dp": 2}, **keys)[0].server.processes
    spelt = {k: v for k, v in flags_of(worker.argv).items() if "dp" in k or "parallel" in k}
    dp = {"data-parallel-size": 2, "enable-dp-attention": True} if old else {"attn-dp-size": 2}
    assert spelt == {"tensor-parallel-size": 2, **dp}


@pytest.mark.parametrize("router", ["vllm", "dynamo", "sglang", ROUTER])
def test_vllm_workers_get_a_kv_connector_behind_any_router(jobs, router):
    processes = named(jobs("vllm", {"shape": "1p1d"}, router=router)[0])
    for name, role in (("prefill-0", "kv_producer"), ("decode-0", "kv_consumer")):
        config = flags_of(processes[name].argv)["kv-transfer-config"]
        assert config == {"kv_connector": "NixlConnector", "kv_role": role}


def test_vllm_router_is_told_of_a_mooncake_connector(jobs):
    args = {"kv-transfer-config": {"kv_connector": "MooncakeConnector", "kv_role": "kv_both"}}
    processes = named(jobs("vllm", {"shape": "1p1d"}, router="vllm", args=args)[0])
    flags, port = flags_of(processes["router"].argv), "${prefill-0.bootstrap_port}"
    assert (flags["kv-connector"], flags["prefill"][1]) == ("mooncake", port)
    assert processes["prefill-0"].env["VLLM_MOONCAKE_BOOTSTRAP_PORT"] == port


@pytest.mark.parametrize(
    ("version", "host"),
    [
        ("1.0.2", "${agg-0.host}"),
        ("1.1.1", None),
        ("1.4.0.dev20260730", None),
        ("1.5.1", None),
        ("1.6.1", "${agg-0.host}"),
        (None, None),
    ],
)
def test_dynamo_gets_an_address_for_its_streams_only_where_it_takes_one(jobs, version, host):
    (job,) = jobs("vllm", {"shape": "agg"}, router={"type": "dynamo", "version": version})
    assert named(job)["agg-0"].env.get("DYN_TCP_RESPONSE_STREAM_HOST") == host


def test_vllms_development_routes_are_used_only_where_the_recipe_opens_them(jobs):
    (job,) = jobs("vllm", {"shape": "agg"})
    assert "VLLM_SERVER_DEV_MODE" not in job.server.processes[0].env
    assert job.server.reset_path is None
    opened = {"env": {"VLLM_SERVER_DEV_MODE": "1"}}
    (job,) = jobs("vllm", {"shape": "agg"}, **opened)
    assert job.server.reset_path == "/reset_prefix_cache"
    (job,) = jobs("vllm", {"shape": "agg"}, args={"kv-offloading-size": 9}, **opened)
    assert job.server.reset_path == "/reset_prefix_cache?reset_external=true"


@pytest.mark.parametrize(
    ("engine", "args", "variable"),
    [
        ("vllm", {}, "DYN_VLLM_KV_EVENT_PORT"),
        (
            "vllm",
            {"kv-transfer-config": {"kv_connector": "MooncakeConnector"}},
            "VLLM_MOONCAKE_BOOTSTRAP_PORT",
        ),
        ("trtllm", {"moe-config": {"load_balancer": "eplb.yaml"}}, "TRTLLM_EPLB_SHM_NAME"),
    ],
)
def test_two_workers_on_a_node_share_no_port_and_no_memory(jobs, engine, args, variable):
    (job,) = jobs(engine, {"shape": "2p1d"}, router="dynamo", args=args)
    assert named(job)["prefill-0"].env[variable] != named(job)["prefill-1"].env[variable]


def test_metrics_are_read_where_each_engine_has_them(jobs):
    (job,) = jobs("trtllm", {"shape": "agg"})
    assert job.server.metrics_urls == ("http://${agg-0.host}:${agg-0.port}/prometheus/metrics",)
    assert '"return_perf_metrics": true' in str(*job.server.processes[0].files.values())
    (job,) = jobs("trtllm", {"shape": "agg"}, router={"type": "dynamo", "version": "1.6.1"})
    assert "--publish-metrics" in named(job)["agg-0"].argv
    (job,) = jobs("sglang", {"shape": "agg", "dp": 16})
    (leader,) = job.server.serving()
    assert len(set(job.server.pages(leader))) == job.nodes > 1


def test_trtllm_gets_a_file_and_spans_nodes_by_mpi(jobs):
    args = {"cuda_graph_config": "null", "disable_overlap_scheduler": False, "dyn-x": "y"}
    (job,) = jobs(
        "trtllm", {"shape": "1p1d", "decode": {"dp": 8, "ep": 8}}, router="dynamo", args=args
    )
    decode = named(job)["decode-0"]
    assert decode.argv[:4] == ("trtllm-llmapi-launch", "${python}", "-m", "dynamo.trtllm")
    assert flags_of(decode.argv)["dyn-x"] == "y"
    assert json.loads(decode.files["trtllm-decode-0.yaml"]) == {
        "cache_transceiver_config": {"backend": "DEFAULT"},
        "cuda_graph_config": None,
        "disable_overlap_scheduler": False,
        "enable_attention_dp": True,
        "max_seq_len": 276,
        "moe_expert_parallel_size": 8,
        "pipeline_parallel_size": 1,
        "tensor_parallel_size": 8,
    }
    (alone,) = jobs("trtllm", {"shape": "agg"})[0].server.processes
    assert alone.argv[1:4] == ("trtllm-serve", "org/model", "--extra_llm_api_options")


def test_only_slurm_starts_an_mpi_worker(jobs, project):
    (job,) = jobs("trtllm", {"shape": "agg", "tp": 8})
    cluster = load_cluster(str(project.folder / "c.yaml"))
    request = request_for(job, cluster, "r", 1)
    assert request.slots[0].mpi_nodes == (0, 1)
    assert "--ntasks-per-node=4" in cluster.connect(project.folder).render(request)
    assert "only on Slurm" in load_cluster(None).connect(project.folder).objection(request)


@pytest.mark.parametrize(
    ("engine", "args", "thinking", "pinned"),
    [
        ("vllm", {"speculative-config": {"num_speculative_tokens": 3}}, True, '_length":2.5'),
        ("vllm", {"speculative-config.num_speculative_tokens": 3}, False, '_length":3.25'),
        ("sglang", {"speculative-num-steps": 3}, True, "'SGLANG_SIMULATE_ACC_LEN': '2.5'"),
        ("trtllm", {"speculative_config": {"max_draft_len": 3}}, False, "ACCEPTED_TOKENS': '2.25'"),
    ],
)
def test_acceptance_comes_from_the_table_and_never_reaches_a_twin(
    jobs, engine, args, thinking, pinned
):
    keys = {
        "args": args,
        "thinking": thinking,
        "acceptance": ACCEPTANCE,
        "eval": {"tasks": "gsm8k"},
    }
    load, twin = (repr(job.server.processes) for job in jobs(engine, {"shape": "agg"}, **keys))
    assert pinned in load
    assert not any(word in twin for word in ("synthetic", "SIMULATE", "ACCEPTED"))


@pytest.mark.parametrize(
    "typed",
    [
        {"args": {"speculative-config": RAW}},
        {"args": {"speculative_config.synthetic_acceptance_length": 2}},
        {"env": {"SGLANG_SIMULATE_ACC_LEN": "2", "SGLANG_SIMULATE_ACC_METHOD": "match-expected"}},
        {
            "overrides": [
                {
                    "when": {"kind": "eval"},
                    "env": {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": "1"},
                }
            ]
        },
    ],
)
def test_nor_does_one_that_was_typed(jobs, typed):
    twin = jobs("vllm", {"shape": "agg"}, eval={"tasks": "gsm8k"}, **typed)[-1]
    assert not any(word in repr(twin.server) for word in ("synthetic", "SIMULATE", "ACCEPTED"))


def test_a_typed_context_is_raised_for_the_twin(jobs):
    both = jobs("vllm", {"shape": "agg"}, args={"max_model_len": 512}, eval={"tasks": "gsm8k"})
    assert [flags_of(j.server.processes[0].argv)["max-model-len"] for j in both] == [512, 16384]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"args": {"port": 8000}}, "`port` follows from the allocation"),
        ({"args": {"headless": True}}, "`headless` follows from the placement"),
        (
            {
                "args": {"speculative-config.num_speculative_tokens": 9},
                "thinking": True,
                "acceptance": ACCEPTANCE,
            },
            "no length for 9 draft tokens",
        ),
    ],
)
def test_refusals(jobs, keys, message):
    with pytest.raises(InputError, match=message):
        jobs("vllm", {"shape": "agg"}, **keys)
