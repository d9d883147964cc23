"""Container runtimes: importing an image once, and wrapping a step in it."""

import fcntl
import hashlib
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from infersweep.backends.base import BackendError, Cause
from infersweep.backends.images import Reference, is_mutable, is_refusal
from infersweep.backends.slurm.profile import SlurmProfile

IMPORTERS = {"pyxis": "enroot", "apptainer": "apptainer"}
_GPU_OPTIONS = {"CUDA": "--nv", "ROCR": "--rocm", "HIP": "--rocm"}
_PYXIS_OPTIONS = ("--no-container-mount-home", "--container-writable")
_MACHINES = {"arm64": "aarch64", "amd64": "x86_64"}
IMPORT_SECONDS = 2 * 3600


def machine(arch: str) -> str:
    """The architecture as `uname` and enroot spell it. apptainer has the other spelling."""
    return _MACHINES.get(arch, arch)


def image_file(profile: SlurmProfile, image: str) -> Path:
    """A tag with no known digest is imported once, or if it moves once for each edition."""
    source = profile.pinned_source(image)
    if source.startswith("/"):
        return Path(source)
    moves = Reference.parse(source) and is_mutable(source)
    return _cached(profile, source, profile.image_edition if moves else None)


def _cached(profile: SlurmProfile, source: str, edition: str | None) -> Path:
    readable = re.sub(r"[^\w.-]+", "_", source.partition("@")[0])[-80:]
    key = f"{source} {profile.arch}" + (f" {edition}" if edition else "")
    unique = hashlib.sha256(key.encode()).hexdigest()[:10]
    suffix = "sqsh" if profile.container == "pyxis" else "sif"
    return Path(profile.image_cache).expanduser() / f"{readable}-{unique}.{suffix}"


def can_import(profile: SlurmProfile) -> bool:
    return shutil.which(IMPORTERS[profile.container]) is not None


def import_image(profile: SlurmProfile, image: str) -> None:
    """Imports under a lock and by rename, so that no job ever sees half an image."""
    file, source = image_file(profile, image), profile.pinned_source(image)
    if file.exists() or source.startswith("/"):
        return
    draft = file.with_name(f"partial-{file.name}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not file.exists():
                draft.unlink(missing_ok=True)
                subprocess.run(
                    import_command(profile, source, draft),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    check=True,
                    timeout=IMPORT_SECONDS,
                )
                draft.rename(file)
                _name_by_tag(profile, profile.image_source(image), file)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(f"cannot import {image}: {error}") from error
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").splitlines()[-3:])
        no_file = not Reference.parse(source) and "no such file" in said.lower()
        cause = Cause.IMAGE_MISSING if no_file or is_refusal(said) else None
        raise BackendError(f"cannot import {image}: {said}", cause) from error


def _name_by_tag(profile: SlurmProfile, source: str, file: Path) -> None:
    """Links the file under its tag, so that it still runs when its registry does not answer."""
    with suppress(FileExistsError):
        _cached(profile, source, None).symlink_to(file.name)


def import_command(profile: SlurmProfile, source: str, file: Path) -> list[str]:
    """Neither tool takes a tag together with a digest."""
    named, arch = Reference.parse(source), profile.arch and machine(profile.arch)
    if profile.container == "apptainer":
        if named:
            version = f"@{named.digest}" if named.digest else f":{named.tag}" if named.tag else ""
            source = (
                f"docker://{named.registry + '/' if named.registry else ''}{named.path}{version}"
            )
        arch = next((other for other, own in _MACHINES.items() if own == arch), arch)
        return ["apptainer", "pull", *(["--arch", arch] if arch else []), str(file), source]
    if named:  # enroot sets the registry apart with a #, and takes a digest in the tag's place.
        registry = "" if named.on_the_hub else f"{named.registry}#"
        path = named.repository if named.digest or named.registry else named.path
        source = ":".join(filter(None, (f"docker://{registry}{path}", named.digest or named.tag)))
    elif "://" not in source:
        source = f"docker://{source}"
    return ["enroot", "import", *(["--arch", arch] if arch else []), "--output", str(file), source]


def wrap(profile: SlurmProfile, image: str, mounts: Sequence[str], cwd: str) -> list[str]:
    """The words between srun's own options and the command."""
    file, options = str(image_file(profile, image)), profile.container_options
    if profile.container == "pyxis":
        return [
            f"--container-image={file}",
            f"--container-mounts={','.join(mounts)}",
            f"--container-workdir={cwd}",
            "--no-container-entrypoint",
            *(_PYXIS_OPTIONS if options is None else options),
        ]
    if options is None:
        gpus = _GPU_OPTIONS.get(profile.device_variable.partition("_")[0])
        options = ("--writable-tmpfs", *([gpus] if gpus else []))
    binds = [word for mount in mounts for word in ("--bind", mount)]
    # Without --no-eval, a shell would get to expand the arguments.
    return ["apptainer", "exec", "--no-eval", *options, *binds, "--pwd", cwd, file]
