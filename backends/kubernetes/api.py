"""The official client, with plain dictionaries, a timeout on every call, and two kinds of error."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3
import websocket
import yaml
from kubernetes import client, config, stream

from infersweep.backends.base import BackendError, Cause, NotNow
from infersweep.backends.kubernetes.manifests import DEVICES_GROUP, MAIN, Object
from infersweep.backends.kubernetes.profile import KubernetesProfile

TIMEOUT_SECONDS = 15
_GROUPS = {
    "job": "BatchV1Api",
    "role": "RbacAuthorizationV1Api",
    "role_binding": "RbacAuthorizationV1Api",
    "self_subject_access_review": "AuthorizationV1Api",
    "cluster_custom_object": "CustomObjectsApi",
}
_CLUSTER_WIDE = ("node", "self_subject_access_review", "cluster_custom_object")
_TRANSIENT = (0, 401, 408, 429, 500, 502, 503, 504)


class Refusal(BackendError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message, Cause.REFUSED)
        self.status = status


class KubernetesApi:
    """A call raises `NotNow` if it may work later, and `Refusal` if the server said no."""

    def __init__(self, profile: KubernetesProfile, *, in_cluster: bool = False) -> None:
        self._profile, self._in_cluster = profile, in_cluster
        self._client: Any = None

    def call(self, verb: str, kind: str, **arguments: Any) -> Object:
        if kind not in _CLUSTER_WIDE:
            arguments["namespace"] = self._profile.namespace
        name = f"{verb}_{kind}" if kind in _CLUSTER_WIDE else f"{verb}_namespaced_{kind}"
        with self._errors():
            self._client = self._client or self._connect()
            method = getattr(getattr(client, _GROUPS.get(kind, "CoreV1Api"))(self._client), name)
            timeout = (TIMEOUT_SECONDS / 3, TIMEOUT_SECONDS)
            response = method(**arguments, _preload_content=False, _request_timeout=timeout)
            answer: Object = json.loads(response.data)
        return answer

    def items(self, kind: str, **selectors: str) -> list[Object]:
        return self.call("list", kind, **selectors)["items"] or []

    def device_classes(self) -> list[Object]:
        """Those of dynamic resource allocation. A cluster without it has none."""
        kind = {"group": DEVICES_GROUP, "version": "v1", "plural": "deviceclasses"}
        return (self._unless(404, "list", "cluster_custom_object", **kind) or {}).get("items") or []

    def read(self, kind: str, name: str) -> Object | None:
        return self._unless(404, "read", kind, name=name)

    def create(self, kind: str, body: Object) -> Object | None:
        """None if it was there already, as it is when a call that timed out went through."""
        return self._unless(409, "create", kind, body=body)

    def delete(self, kind: str, name: str) -> None:
        # With no policy, a Job's pods would be left running.
        self._unless(404, "delete", kind, name=name, propagation_policy="Background")

    def execute(self, pod: str, argv: Sequence[str], data: bytes = b"") -> bytes:
        """The command's stdout. It has a client of its own, because `stream` rewires one."""
        websocket.setdefaulttimeout(TIMEOUT_SECONDS)
        with self._errors(), self._connect() as own:
            connect = client.CoreV1Api(own).connect_get_namespaced_pod_exec
            channels = {"stdin": True, "stdout": True, "stderr": True, "binary": True}
            session = stream.stream(
                connect,
                pod,
                self._profile.namespace,
                container=MAIN,
                command=list(argv),
                _preload_content=False,
                **channels,
            )
            try:
                for start in range(0, len(data), 2**20):
                    session.write_stdin(data[start : start + 2**20])
                session.run_forever(timeout=8 * TIMEOUT_SECONDS)
                status = session.read_channel(stream.ws_client.ERROR_CHANNEL, timeout=0)
                if not status:
                    raise NotNow(f"the connection to pod {pod} broke")
                if json.loads(status)["status"] != "Success":
                    said = session.read_stderr(timeout=0) or status
                    raise BackendError(f"in pod {pod}: {said.decode(errors='replace')[-500:]}")
                return session.read_stdout(timeout=0) or b""
            finally:
                session.close()

    def _unless(self, status: int, verb: str, kind: str, **arguments: Any) -> Object | None:
        try:
            return self.call(verb, kind, **arguments)
        except Refusal as refusal:
            if refusal.status != status:
                raise
            return None

    def _connect(self) -> Any:
        settings = client.Configuration()
        kubeconfig = os.environ.get("KUBECONFIG") or "~/.kube/config"
        has_none = not any(Path(path).expanduser().exists() for path in kubeconfig.split(":"))
        try:
            if self._in_cluster or (has_none and "KUBERNETES_SERVICE_HOST" in os.environ):
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(kubeconfig, self._profile.context, settings)
        except (config.ConfigException, yaml.YAMLError, OSError) as error:
            raise NotNow(f"cannot use the kubeconfig: {error}") from error
        settings.retries = False
        return client.ApiClient(settings)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except client.ApiException as error:
            try:
                message = json.loads(error.body)["message"]
            except (ValueError, LookupError, TypeError):
                message = str(error.reason)[:300]
            if (error.status or 0) not in _TRANSIENT:
                raise Refusal(error.status, message) from error
            self._client = None  # The next call reads the credentials again, and so renews a token.
            raise NotNow(f"the API server: {message}") from error
        except (urllib3.exceptions.HTTPError, websocket.WebSocketException, OSError) as error:
            raise NotNow(f"the API server does not answer ({type(error).__name__})") from error
