"""Who gets a secret, and that no log keeps it."""

import base64
import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.backends.secrecy import environment_for
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners.server.errors import Refused
from infersweep.runners.server.openai import Api
from support.project import TINY


def job_of(**keys):
    recipe = {"version": 1, "name": "s", "model": "a/b", "workloads": {"w": TINY}, **keys}
    return infersweep.plan(recipe | {"topologies": [{"shape": "agg", "concurrency": 1}]}).jobs[0]


@given(st.text("ab/+&\"'<\\ %é", min_size=1), st.text("user:", max_size=5))
def test_a_secret_is_masked_however_it_is_spelled(middle, before):
    value = f"k3y-{middle}-s3cret"
    with mock.patch.dict(os.environ, KEY=value):
        mask = Secrets(["KEY"]).mask
    for spelled in (value, json.dumps(value), repr(value), quote(value), quote(value, safe="")):
        assert "s3cret" not in mask(f"it said {spelled}.")
    login = base64.b64encode((before + value).encode()).decode()
    assert login[8:16] not in mask(login)


def test_the_path_of_a_webhook_is_masked_without_its_host(monkeypatch):
    monkeypatch.setenv("HOOK", "https://chat.example.com/services/T000/s3cret-s3cret-s3cret")
    assert "s3cret" not in Secrets(["HOOK"]).mask("POST /services/T000/s3cret-s3cret-s3cret 404")


def test_a_job_gets_only_the_secrets_that_it_needs(monkeypatch):
    names = (
        "HF_TOKEN",
        "OPENAI_API_KEY",
        "GITHUB_TOKEN",
        "PIP_PASSWORD",
        "TENANT",
        "OTHERS",
        "LANG",
    )
    for name in names:
        monkeypatch.setenv(name, "a-long-value")
    job = job_of(command="serve", setup="login $PIP_PASSWORD", headers={"X-Tenant": "${TENANT}"})
    given = environment_for(request_for(job, LocalCluster(), "", 1).secrets, ["TENANT", "OTHERS"])
    assert given.keys() & set(names) == {"HF_TOKEN", "PIP_PASSWORD", "TENANT", "LANG"}


def test_an_endpoint_gets_no_key_unasked_and_not_the_clients_hardware(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-long-value")
    job = job_of(endpoint="http://127.0.0.1:9/v1")
    assert (job.destination("").headers, job.server.secrets, job.hardware) == ({}, (), "unknown")


def test_a_certificate_that_is_not_trusted_is_refused_with_its_remedy(tmp_path):
    pem, name = tmp_path / "own.pem", ("-subj", "/CN=x", "-addext", "subjectAltName=IP:127.0.0.1")
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *name]
    subprocess.run([*make, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        with pytest.raises(Refused, match="not trusted, so export SSL_CERT_FILE"):
            Api(job_of(endpoint=url).destination(url)).complete(60)
