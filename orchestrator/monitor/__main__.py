"""`python -m infersweep.orchestrator.monitor ATTEMPT_FOLDER`"""

import os
import resource
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from infersweep.backends.base import NO_SUCH_PATH
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.job import JobRun
from infersweep.orchestrator.monitor.server.diagnosis import Diagnosis
from infersweep.orchestrator.monitor.watch import Watch
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.caches import clients_env
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.logs import log_to_stderr
from infersweep.orchestrator.runs.records import Assignment
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners.server.signatures import SIGNATURES, Signature
from infersweep.runners.weights import saved_token


def main(path: Path) -> int:
    folder = AttemptFolder(path.resolve())
    if not (assignment := storage.read(folder.assignment, Assignment)):
        sys.exit(f"{folder.assignment} is missing; is the run's folder shared with this node?")
    own = (Signature(s.text, s.fault, fatal=s.fatal) for s in assignment.cluster.signatures)
    watch = Watch(Diagnosis([*own, Signature(NO_SUCH_PATH, Fault.MODEL_MISSING), *SIGNATURES]))
    watch.listen()
    if folder.progress.exists():
        sys.exit("this attempt has run already")  # The scheduler was given it twice.
    folder.make()
    cluster = assignment.cluster
    if any(map(cluster.contains, assignment.request.slots)) and (token := saved_token()):
        os.environ.setdefault("HF_TOKEN", token)  # A container does not see the user's home.
    os.environ.update(clients_env(cluster))
    secrets = Secrets([*cluster.secret_names(), *assignment.request.secrets])
    # The clients get these from the profile, and our own requests must trust what theirs do.
    os.environ.update({k: v for k, v in cluster.env.items() if k.startswith("SSL_CERT_")})
    log_to_stderr("INFO", secrets.mask)
    # Each request in flight holds a socket at both ends, and children inherit the limit.
    with swallowing(ValueError, doing="raising the limit on open files"):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    allocation = cluster.connect(folder.run).allocation(assignment.request)
    # A short name, because aiperf puts sockets there.
    with tempfile.TemporaryDirectory(prefix="isw-", ignore_cleanup_errors=True) as tmp:
        ending = JobRun(Context(folder, assignment, watch, secrets, Path(tmp)), allocation).run()
    with suppress(OSError):
        print(ending.summary, flush=True)
    return 1 if ending.failure else 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    os._exit(status)  # A thread that still waits on a dead server must not hold the allocation.
