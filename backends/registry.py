"""Asks a registry which digest a tag has now, with the logins that the container tools keep."""

import base64
import json
import os
import re
import subprocess
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.request import parse_http_list, parse_keqv_list

import httpx

from infersweep.backends.base import NotNow
from infersweep.backends.errors import swallowing
from infersweep.backends.images import Reference

TIMEOUT_SECONDS = 10
_HUB = "registry-1.docker.io"
_HUB_LOGINS = (_HUB, "index.docker.io", "docker.io", "auth.docker.io")
# With the lists among them, one digest stands for the image of every architecture.
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ENROOT = re.compile(r"^[ \t]*machine\s+(\S+)\s+login\s+(\S+)\s+password\s+(\$\(.*\)|\S+)", re.M)

Login = tuple[str, str]


def resolve(image: Reference) -> str:
    """Raises `NotNow` with the reason, which holds no secret."""
    hosts = _HUB_LOGINS if image.on_the_hub else (image.registry or "",)
    plain = hosts[0].partition(":")[0] in ("localhost", "127.0.0.1")
    manifest = f"{hosts[0]}/v2/{image.repository}/manifests/{image.digest or image.tag or 'latest'}"
    url, accepted = f"{'http' if plain else 'https'}://{manifest}", ", ".join(_MANIFESTS)
    try:
        with httpx.Client(
            headers={"Accept": accepted},
            timeout=TIMEOUT_SECONDS,
            follow_redirects=True,
            trust_env=not plain,
        ) as client:
            answer = client.head(url)
            if answer.status_code == httpx.codes.UNAUTHORIZED:
                login = next(_logins(hosts), None)
                _sign_in(client, answer.headers.get("WWW-Authenticate", ""), login)
                answer = client.head(url)
            return str(answer.raise_for_status().headers["Docker-Content-Digest"])
    except httpx.HTTPStatusError as error:
        raise NotNow(f"its registry answers {error.response.status_code}") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NotNow(f"its registry does not answer ({type(error).__name__})") from error
    except (KeyError, ValueError) as error:
        raise NotNow("its registry gives no digest") from error


def _sign_in(client: httpx.Client, challenge: str, login: Login | None) -> None:
    scheme, _, listed = challenge.partition(" ")
    if scheme.lower() != "bearer":
        client.auth = login or httpx.Auth()
        return
    asked = parse_keqv_list(parse_http_list(listed))
    given = client.get(asked.pop("realm"), params=asked, auth=login).raise_for_status().json()
    client.headers["Authorization"] = f"Bearer {given.get('token') or given['access_token']}"


def _logins(hosts: Container[str]) -> Iterator[Login]:
    """Those of enroot, Docker and apptainer."""
    home, env = Path.home(), os.environ
    enroot = env.get("ENROOT_CONFIG_PATH") or Path(
        env.get("XDG_CONFIG_HOME", home / ".config"), "enroot"
    )
    with swallowing(OSError, doing="reading enroot's logins"):
        text = Path(enroot, ".credentials").read_text(errors="replace")
        for host, user, password in _ENROOT.findall(text):
            if host in hosts:
                yield user, _evaluated(password)
    docker = Path(env.get("DOCKER_CONFIG", home / ".docker"), "config.json")
    for file in (docker, home / ".apptainer/docker-config.json"):
        with swallowing(OSError, ValueError, doing=f"reading the logins in {file}"):
            for place, entry in json.loads(file.read_bytes()).get("auths", {}).items():
                user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
                if password and place.rpartition("://")[2].partition("/")[0] in hosts:
                    yield user, password


def _evaluated(password: str) -> str:
    """The password as enroot takes it: it may be a variable, or `$(a command)` that prints it."""
    if not password.startswith("$("):
        return os.path.expandvars(password)
    with suppress(subprocess.TimeoutExpired):  # Its text would quote the command.
        argv, quiet = ["bash", "-c", password[2:-1]], subprocess.DEVNULL
        done = subprocess.run(argv, stdin=quiet, capture_output=True, timeout=TIMEOUT_SECONDS)
        return os.fsdecode(done.stdout).strip()
    return ""
