"""Takes out of a server's processes what was there only for the benchmark."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Job, Point, Process
from infersweep.orchestrator.planning.loads.traces import TRACE_DRIFT
from infersweep.orchestrator.planning.loads.workloads import CONTEXT_MARGIN, GUESS_FACTOR
from infersweep.runners.engines import ENGINES, speculation
from infersweep.runners.flags import as_text, flag_name

_SYNTHETIC = "Synthetic acceptance is taken out, so speculation gains what real prompts allow."
_DUMMY = "Dummy weights are taken out, so the model's own are loaded."
_VARIABLES = {
    f"SGLANG_SIMULATE_ACC_.*|{speculation.TRTLLM_ACCEPTED}": _SYNTHETIC,
    "SGLANG_SIMULATE_.*_EXPERTS|VLLM_MOE_ROUTING_SIMULATION_STRATEGY|.*ENABLE_PERFECT_ROUTER": (
        "Simulated routing is taken out, so the experts' load may be less even."
    ),
    "VLLM_SERVER_DEV_MODE": "vLLM's development routes are closed, since they let anyone run code.",
}
_CONTEXT_FLAGS = tuple(filter(None, (engine.context_flag for engine in ENGINES.values())))


class Production:
    """The processes of a job as they are to be deployed, and sentences on what `differs`."""

    def __init__(self, job: Job, max_context: int | None) -> None:
        self._max_context, self._flag = max_context, ENGINES[job.engine or ""].context_flag
        self._fitted = max(map(_fitted_context, job.points), default=0)
        self.differs: list[str] = []
        self.processes = tuple(
            process if process.worker is None else self._worker(process)
            for process in job.server.processes
        )

    def _worker(self, process: Process) -> Process:
        env = {name: value for name, value in process.env.items() if self._keeps_variable(name)}
        if process.files:  # TensorRT-LLM's settings
            files = {name: self._settings(text) for name, text in process.files.items()}
            return replace(process, env=env, files=files)
        return replace(process, env=env, argv=tuple(self._flags(process.argv)))

    def _keeps_variable(self, name: str) -> bool:
        said = [sentence for kind, sentence in _VARIABLES.items() if re.fullmatch(kind, name)]
        self.differs += said
        return not said

    def _flags(self, argv: Sequence[str]) -> Iterator[str]:
        words, has_context = list(argv), False
        while words:
            word = words.pop(0)
            if word.startswith("--") and words and not words[0].startswith("--"):
                has_context |= flag_name(word) in _CONTEXT_FLAGS
                if (value := self._value(flag_name(word), words.pop(0))) is not None:
                    yield from (word, as_text(value))
            else:
                yield word
        if self._max_context and not has_context:
            yield from (f"--{self._context_flag()}", str(self._context(None)))

    def _settings(self, text: str) -> str:
        values = {key: self._value(flag_name(key), x) for key, x in json.loads(text).items()}
        nulls = {key for key, value in json.loads(text).items() if value is None}
        settings = {key: x for key, x in values.items() if x is not None or key in nulls}
        if self._max_context and (key := self._context_flag().replace("-", "_")) not in settings:
            settings[key] = self._context(None)
        return json.dumps(settings, indent=1, sort_keys=True)

    def _value(self, flag: str, value: Any) -> Any:
        """None if the flag goes."""
        if flag in _CONTEXT_FLAGS:
            return self._context(value)
        if (flag, str(value).lower()) == ("load-format", "dummy"):
            self.differs.append(_DUMMY)
            return None
        head, _, key = flag.partition(".")
        if head == speculation.CONFIG and speculation.is_synthetic(key, value):
            self.differs.append(_SYNTHETIC)
            return None
        return self._verified(value) if flag == speculation.CONFIG else value

    def _verified(self, config: Any) -> Any:
        with suppress(ValueError, TypeError):
            if isinstance(keys := json.loads(config), Mapping):
                real = {k: v for k, v in keys.items() if not speculation.is_synthetic(k, v)}
                self.differs += [_SYNTHETIC] * (real != keys)
                return config if real == keys else real
        return config

    def _context(self, measured: Any) -> Any:
        if self._max_context:
            then = measured or "the model's own"
            self.differs.append(f"The context length is {self._max_context}, and was {then}.")
            return self._max_context
        if not (str(measured).isdecimal() and int(measured) <= self._fitted):
            return measured
        self.differs.append(
            f"The context length was cut to the test load, at {measured}. It is now the model's "
            "own, which may not fit; --max-context sets another."
        )
        return None

    def _context_flag(self) -> str:
        if not self._flag:
            message = "this server has no flag for it that is known; add that to the output"
            raise refuse(Where("--max-context"), message)
        return self._flag


def _fitted_context(point: Point) -> float:
    """The most that a context which was made to fit its load can be."""
    if point.criteria.context:
        return point.criteria.context
    isl, osl = point.criteria.longest or (0, 0)  # Before format 7, only these were stored.
    if point.load.type != "replay":
        return isl + osl + CONTEXT_MARGIN
    longest = isl + osl
    if most_input := point.criteria.most_input:  # Both lengths are low guesses.
        longest = most_input + (point.load.osl or (osl + 1) * GUESS_FACTOR)
    return point.load.max_context or longest * TRACE_DRIFT + CONTEXT_MARGIN
