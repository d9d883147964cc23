"""What aiperf and lm_eval have in common."""

from pathlib import Path

from infersweep.runners.loads import Target


class NoArtifact(Exception):
    """The client left no result that can be read."""


def driver(python: str, name: str) -> tuple[str, str]:
    return python, str(Path(__file__).parent / "drivers" / f"run_{name}.py")


def environment(target: Target) -> dict[str, str]:
    return {
        "INFERSWEEP_KEY_VARIABLE": target.key_variable or "",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }
