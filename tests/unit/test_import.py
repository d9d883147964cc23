"""Recipes from the commands that people have."""

import pytest
import yaml

import infersweep
from support.launches import flags_of
from support.project import CORPUS, needs_corpus, plan

CLEAN = """\
export VLLM_USE_DEEP_GEMM=1
vllm serve a/b \\
  --tensor-parallel-size 4 \\
  --max-model-len 8192 \\
  --quantization fp8 \\
  --compilation-config '{"level": 3}' \\
  --trust-remote-code
"""
AS_TYPED = {
    "short": "VLLM_USE_DEEP_GEMM=1 nohup python3 -m vllm.entrypoints.openai.api_server --model=a/b "
    '-tp 4 --max_model_len=8192 -q fp8 -cc {\\"level\\":3} --trust-remote-code --port $PORT '
    ">log 2>&1 &",
    "array": """#!/bin/bash
set -euo pipefail
MODEL="${MODEL:-a/b}"; TP=4; LEN=$((2 * 4096)); NONE=()
export VLLM_USE_DEEP_GEMM=1 CUDA_VISIBLE_DEVICES=4,5,6,7
ARGS=(
  --tensor-parallel-size "$TP"  # half a node
  --max-model-len ${LEN}
)
ARGS+=(--compilation-config "{\\"level\\": 3}")
MORE="--quantization fp8 --trust-remote-code"
echo "starting vllm serve $MODEL"
exec /opt/venv/bin/vllm serve "$MODEL" "${ARGS[@]}" $MORE "${NONE[@]}" | tee log
""",
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "pasted": "```sh\n$ "
    + CLEAN.replace("\\\n", "\\ \n", 2).replace("  --q", "  # --enforce-eager \\\n\u00a0 --q")
    + "```",
    "config": """cat > serve.yaml <<EOF
tensor_parallel_size: 4
max-model-len: 1
compilation-config: {level: 3}
trust-remote-code: true
EOF
env VLLM_USE_DEEP_GEMM=1 vllm serve a/b --config serve.yaml -q fp8 --max-model-len 8192
""",
}


def imported(project, text):
    """The recipe's text and its job."""
    (project.folder / "serve.sh").write_bytes(text.encode())
    *_, recipe = infersweep.import_recipes(project.folder / "serve.sh", project.folder / "new")
    (job,) = plan(recipe)
    return recipe.read_text(), job


@pytest.mark.parametrize("form", AS_TYPED)
def test_a_command_is_the_same_however_it_is_typed(project, form):
    text, job = imported(project, AS_TYPED[form])
    (process,) = job.server.processes
    assert (process.argv[:3], job.gpus, job.blockers) == (("vllm", "serve", "a/b"), 4, ())
    assert flags_of(process.argv) == flags_of(
        [*CLEAN.replace("\\", "").replace("'", "").replace(": ", ":").split()]
    ) | {"served-model-name": "a/b", "host": "${agg-0.host}", "port": "${agg-0.port}"}
    assert yaml.safe_load(text)["env"] == {"VLLM_USE_DEEP_GEMM": "1"}


def test_a_docker_run_gives_its_image_and_the_models_folder_and_no_secret(project):
    text, job = imported(
        project,
        """sudo docker run -itd --gpus all --shm-size 32g -p 8000:8000 --ipc=host \\
          -v ~/.cache/huggingface:/app/.cache/huggingface -v /data/models:/models:ro \\
          -v /data/templates:/t -e HF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz --env "NCCL_DEBUG=INFO" \\
          vllm/vllm-openai:v0.26.0 --model /models/qwen -O3 --api-key sk-12345678 \\
          --chat-template /t/chat.jinja --served-model-name qwen --seed -1""",
    )
    (process,) = job.server.processes
    assert (job.image, job.model) == ("vllm/vllm-openai:v0.26.0", "/data/models/qwen")
    assert (job.server.served_name, process.env["NCCL_DEBUG"]) == ("qwen", "INFO")
    assert ("-O3" in process.argv, flags_of(process.argv)["seed"]) == (True, -1)
    assert ("hf_abc" in text, "sk-123" in text, "HF_TOKEN is left out" in text) == (0, 0, 1)
    profile = yaml.safe_load((project.folder / "new/serve-cluster.yaml").read_text())
    assert profile == {"backend": "local", "mounts": ["/data/templates:/t"]}


def test_sglang_in_a_shell_in_a_container(project):
    _, job = imported(
        project,
        "docker run --rm $OPTIONS --gpus all --entrypoint bash lmsysorg/sglang:v0.5.9 -c "
        "'export A=1 && python3 -m sglang.launch_server --model-path a/b --tp 8 --dp 8 "
        "--enable-dp-attention --ep-size 8 --context-length 1024'",
    )
    assert (job.topology, job.gpus, job.image) == ("agg dp8 ep8", 8, "lmsysorg/sglang:v0.5.9")
    assert job.server.processes[0].env["A"] == "1"
    assert "$OPTIONS" in str(job.blockers)
    findings = infersweep.plan(project.folder / "new/serve.yaml").findings
    assert [finding for finding in findings if finding.severity == "error"] == []


def test_trtllms_flags_and_its_file_become_one_set_of_settings(project):
    project.write("extra.yml", {"enable_attention_dp": True, "kv_cache_config": {"dtype": "fp8"}})
    text, job = imported(
        project,
        "mpirun -n 1 trtllm-serve a/b --tp_size 8 --max_batch_size 64 "
        "--kv_cache_free_gpu_memory_fraction 0.8 --extra_llm_api_options extra.yml",
    )
    settings = yaml.safe_load(*job.server.processes[0].files.values())
    assert (job.topology, settings["max_batch_size"]) == ("agg dp8", 64)
    assert settings["kv_cache_config"] == {"dtype": "fp8", "free_gpu_memory_fraction": 0.8}
    assert "started without `mpirun" in text


def test_what_has_no_value_is_listed_and_keeps_the_recipe_from_running(project, monkeypatch):
    monkeypatch.setenv("TP", "4")
    text, job = imported(
        project,
        f"""source lib.sh
        SEQS=$(touch {project.folder}/ran); DTYPE=auto
        if [ "$CONC" -gt 64 ]; then DTYPE=fp8; export FAST=1; fi
        vllm serve $MODEL -tp $TP --max-num-seqs $SEQS --kv-cache-dtype $DTYPE \\
          --block-size 16 $EXTRA --enforce-eager "$@"
        """,
    )
    assert not (project.folder / "ran").exists()
    missing = yaml.safe_load(text)["topologies"][0]["missing"]
    assert missing.keys() == {
        *("the model", "FAST", "`tensor-parallel-size`", "`max-num-seqs`", "`kv-cache-dtype`"),
        *("`$EXTRA`", "`$@`"),
    }
    flags = flags_of(job.server.processes[0].argv)
    assert (flags["block-size"], flags["enforce-eager"], len(job.blockers)) == (16, True, 7)
    assert "# line 1: `source lib.sh` is not run" in text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ls\n", "serve.sh: starts no server"),
        ("vllm serve a/b --x 1\n  --y 2\n", "serve.sh:2: `--y` belongs to no command"),
        ("\nvllm serve a/b --x 'open\n", "serve.sh:2: a shell could not read this"),
        ("\nvllm serve a/b \u2013tp 2\n", "serve.sh:2: .* type a plain one"),
        ("\nvllm serve a/b -cc \"{'a': 1}\"\n", "serve.sh:2: not valid JSON"),
    ],
)
def test_a_bad_command_is_refused_by_its_line(project, text, said):
    with pytest.raises(infersweep.InputError, match=said):
        imported(project, text)
    assert not (project.folder / "new").exists()


def test_a_command_comes_from_stdin(project):
    cli = project.start("import", "-", "--out", ".", stdin=-1)
    out, err = cli.communicate("vllm serve Qwen/Qwen3-8B --max-num-seqs $N")
    assert (cli.returncode, out) == (0, "qwen3-8b.yaml\n")
    assert "line 1: `max-num-seqs` depends on $N" in err


@needs_corpus
def test_an_inferencex_entry_names_its_script():
    (job, *_) = plan(f"{CORPUS}/inferencex/nvidia-master.yaml:dsr1-fp8-h200-sglang")
    assert "benchmarks/single_node/fixed_seq_len/dsr1_fp8_h200.sh" in job.blockers[0].message
