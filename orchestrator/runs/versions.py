"""The versions of the tools around this process."""

import platform
from contextlib import suppress
from importlib import metadata

PACKAGES = (
    "infersweep",
    "aiperf",
    "lm_eval",
    "transformers",
    "torch",
    "ai-dynamo",
    "vllm",
    "sglang",
)


def tool_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
