"""Docker or Podman on this machine, and the images that it has."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from infersweep.backends.base import BackendError, Cause, NotNow
from infersweep.backends.errors import swallowing
from infersweep.backends.images import Reference, is_mutable, is_refusal
from infersweep.backends.local.profile import LocalProfile

_log = logging.getLogger(__name__)

PROGRAMS = ("docker", "podman")
NO_RUNTIME = "install Docker or Podman, or set `container: none` in a profile to run without"
ANSWER_SECONDS, PULL_SECONDS = 60, 2 * 3600


@dataclass(frozen=True)
class Image:
    """One that `is_local` came from no registry, so its `digest` is its id.

    `doubt` says why a moving tag may be out of date.
    """

    digest: str
    is_local: bool
    doubt: str = ""


@dataclass(frozen=True)
class Runtime:
    """Its `program` may be `docker` though it `is_podman`, which can be installed by that name."""

    program: str
    is_podman: bool = False
    is_rootless: bool = False

    def inspect(self, name: str) -> Image | None:
        """None if this machine does not have the image."""
        try:
            (record,) = json.loads(_call(self.program, "image", "inspect", name))
        except BackendError as error:
            _log.info("%s is not on this machine: %s", name, error)
            return None
        asked = Reference.parse(name)
        origins = filter(None, map(Reference.parse, record.get("RepoDigests") or ()))
        digests = sorted(
            origin.digest or ""
            for origin in origins
            if asked and origin.name == asked.name and origin.registry != "localhost"
        )
        if not digests:
            return Image(f"sha256:{record['Id'].removeprefix('sha256:')}", is_local=True)
        return Image(record["Digest"] if record.get("Digest") in digests else digests[0], False)

    def fetch(self, source: str, say: Callable[[str], None] = _log.info) -> Image:
        """Pulls an image that is missing or whose tag has moved, unless it was built here."""
        if not (named := Reference.parse(source)):
            raise BackendError(f"{self.program} cannot run {source}", Cause.IMAGE_MISSING)
        # Podman finds what was built here by its short name alone.
        here = self.inspect(source) or self.inspect(full_name(named))
        if here and (here.is_local or not is_mutable(source)):
            return here
        if here:
            from infersweep.backends.registry import resolve

            try:  # Docker may also give a registry's digest to an image that was built here.
                resolve(Reference(named.registry, named.path, None, here.digest))
                if resolve(named) == here.digest:
                    return here
            except NotNow as reason:
                return Image(here.digest, False, str(reason))
        say(f"pulling {source}")
        try:
            _call(self.program, "pull", full_name(named), seconds=PULL_SECONDS)
        except BackendError as error:
            cause = Cause.IMAGE_MISSING if is_refusal(str(error)) else None
            raise BackendError(f"cannot pull {source}: {error}", cause) from error
        if not (pulled := self.inspect(full_name(named))):
            raise BackendError(f"{self.program} has lost {source} since it pulled it")
        return pulled


def full_name(image: Reference) -> str:
    """A tag beside a digest is left out, since only some releases take both."""
    return image.name + (f"@{image.digest}" if image.digest else f":{image.tag or 'latest'}")


def runnable_name(profile: LocalProfile, image: str) -> str:
    """What to run, so that every job of a run has the same image whatever becomes of its tag."""
    if image in profile.local_images:
        return profile.digests[image]
    named = Reference.parse(profile.pinned_source(image))
    return full_name(named) if named and named.digest else image


def runtime_of(profile: LocalProfile) -> Runtime:
    """The one that the profile names, or else the first that works. Raises `BackendError`."""
    wanted = PROGRAMS if profile.container == "auto" else (profile.container,)
    troubles = []
    for program in wanted:
        try:
            return _examine(program)
        except BackendError as error:
            troubles.append(str(error))
    raise BackendError(", and ".join(troubles), Cause.PROGRAM_MISSING)


def _examine(program: str) -> Runtime:
    if not shutil.which(program):
        raise BackendError(f"{program} is not installed")
    if "podman" in _call(program, "--version").lower():
        return Runtime(program, is_podman=True, is_rootless=os.getuid() != 0)
    try:
        _call(program, "version")  # `info` may succeed with no daemon.
    except BackendError as error:
        raise BackendError(f"{program} does not answer ({error})") from error
    options = _call(program, "info", "--format", "{{.SecurityOptions}}")
    return Runtime(program, is_rootless="rootless" in options)


def remove_containers(program: str, names: Sequence[str]) -> None:
    with swallowing(BackendError, doing="removing containers"):
        _call(program, "rm", "--force", "--volumes", *names)


def _call(*argv: str, seconds: float = ANSWER_SECONDS) -> str:
    _log.debug("running %s", " ".join(argv))
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(str(error)) from error
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise BackendError(said or f"it exited with status {done.returncode}")
    return done.stdout
