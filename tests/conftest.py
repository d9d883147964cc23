import json
import subprocess
from collections import Counter
from importlib.resources import files

import pytest
from hypothesis import settings
from tokenizers import Tokenizer, models, pre_tokenizers

from support.project import ROOT, Project
from support.supervising import start as start

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A token is a word, as it is for the scripted server. It needs no download."""
    folder = tmp_path_factory.mktemp("tokenizer")
    corpus = files("aiperf") / "dataset/generator/assets/shakespeare.txt"
    common = (word for word, _ in Counter(corpus.read_text().split()).most_common(5000))
    words = dict.fromkeys(["unknown", "<s>", *common])
    model = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="unknown"))
    model.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    model.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "<s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def nvml(tmp_path_factory):
    """The environment in which a process finds `support/nvml.c` as NVIDIA's library."""
    library = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = ROOT / "tests/support/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return {"LD_LIBRARY_PATH": str(library.parent)}


@pytest.fixture(autouse=True)
def _no_hub(request, monkeypatch):
    """The models of the quick tests are made up, so no hub is asked about them."""
    is_quick = request.path.relative_to(ROOT).parts[1] in ("unit", "sweeps")
    if is_quick or request.path.name == "test_docker.py":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def broken_runtimes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtimes")
    for program in ("docker", "podman"):
        (folder / program).write_text("#!/bin/sh\necho 'not in this test' >&2\nexit 1\n")
        (folder / program).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def _no_containers(request, monkeypatch, broken_runtimes):
    """A made-up image must reach neither the machine's own Docker nor a registry."""
    if request.path.parent.name != "containers" and request.path.name != "test_docker.py":
        monkeypatch.setenv("PATH", str(broken_runtimes), prepend=":")


@pytest.fixture
def project(request, tmp_path, tokenizer):
    project = Project(tmp_path, tokenizer)
    if request.node.get_closest_marker("stand_in"):
        project.use_stand_in()
    yield project
    project.close()
