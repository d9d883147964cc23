"""Container runtimes: importing an image once, and wrapping a step in it."""

import fcntl
import hashlib
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from infersweep.backends.base import BackendError, Cause
from infersweep.backends.slurm.profile import SlurmProfile

IMPORTERS = {"pyxis": "enroot", "apptainer": "apptainer"}
_GPU_OPTIONS = {"CUDA": "--nv", "ROCR": "--rocm", "HIP": "--rocm"}
_MISSING = re.compile(r"manifest unknown|not found|no such file|40[134]|denied|unauthorized", re.I)


def image_file(profile: SlurmProfile, image: str) -> Path:
    source = profile.image_source(image)
    if source.startswith("/"):
        return Path(source)
    readable = re.sub(r"[^\w.-]+", "_", source)[-80:]
    unique = hashlib.sha256(f"{source} {profile.arch}".encode()).hexdigest()[:10]
    suffix = "sqsh" if profile.container == "pyxis" else "sif"
    return Path(profile.image_cache).expanduser() / f"{readable}-{unique}.{suffix}"


def can_import(profile: SlurmProfile) -> bool:
    return shutil.which(IMPORTERS[profile.container]) is not None


def import_image(profile: SlurmProfile, image: str) -> None:
    """Under a lock and by rename, so that jobs which share the cache never see half an image."""
    file, source = image_file(profile, image), profile.image_source(image)
    if file.exists() or source.startswith("/"):
        return
    draft = file.with_name(f"partial-{file.name}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not file.exists():
                draft.unlink(missing_ok=True)
                argv = import_command(profile, source, draft)
                subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)
                draft.rename(file)
    except OSError as error:
        raise BackendError(f"cannot import {image}: {error}") from error
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").splitlines()[-3:])
        cause = Cause.IMAGE_MISSING if _MISSING.search(said) else None
        raise BackendError(f"cannot import {image}: {said}", cause) from error


def import_command(profile: SlurmProfile, source: str, file: Path) -> list[str]:
    arch = ["--arch", profile.arch] if profile.arch else []
    if profile.container == "apptainer":
        uri = source if "://" in source else f"docker://{source.replace('#', '/')}"
        return ["apptainer", "pull", *arch, str(file), uri]
    if "://" not in source:  # enroot sets the registry apart with a #.
        source = "docker://" + re.sub(r"^([^/#]+[.:][^/#]+|localhost)/", r"\1#", source)
    return ["enroot", "import", *arch, "--output", str(file), source]


def wrap(profile: SlurmProfile, image: str, mounts: Sequence[str], cwd: str) -> list[str]:
    """The words between srun's own options and the command."""
    file, options = str(image_file(profile, image)), profile.container_options
    if profile.container == "pyxis":
        return [
            f"--container-image={file}",
            f"--container-mounts={','.join(mounts)}",
            f"--container-workdir={cwd}",
            "--no-container-entrypoint",
            *(("--no-container-mount-home",) if options is None else options),
        ]
    if options is None:
        gpus = _GPU_OPTIONS.get(profile.device_variable.partition("_")[0])
        options = ("--writable-tmpfs", *([gpus] if gpus else []))
    binds = [word for mount in mounts for word in ("--bind", mount)]
    # Without --no-eval, a shell would get to expand the arguments.
    return ["apptainer", "exec", "--no-eval", *options, *binds, "--pwd", cwd, file]
