"""The `workloads` of a recipe."""

import re
from typing import Annotated, Any, Self, get_args

from pydantic import (
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Duration,
    Fraction,
    Latency,
    LocalPath,
    Name,
    Rates,
    Several,
    Shares,
    one_of,
    seconds,
    switches,
)
from infersweep.orchestrator.recipe.lengths import Length
from infersweep.orchestrator.recipe.settings import Env, Settings
from infersweep.runners.clients.aiperf.command import SCENARIO
from infersweep.runners.clients.trace_formats import FORMATS
from infersweep.runners.drivers.mixes import Lengths
from infersweep.runners.loads import Start

_COUNTS = ("requests_per_user", "warmup_per_user", "precision")
_KEYS_OF_TYPE = {
    "fixed": (
        *("isl", "osl", "range_ratio", "prefix_length", "max_cache_hit"),
        *("turns", "think_time", "adapters", *_COUNTS),
    ),
    "replay": (
        *("trace", "format", "dataset", "conversations", "pace", "speed", "time_unit"),
        *("scenario", "think_time", "max_osl", "max_context", "cache_bust"),
    ),
    "prompts": ("file", "osl", "max_context", "cache_bust", *_COUNTS),
    "mix": ("of", *_COUNTS),
}
# The shape of the gamma distribution of the gaps between requests.
_BURSTINESS = {"poisson": 1.0, "constant": None, "bursty": 0.25}


def _pause(typed: Any) -> bool | float:
    """Seconds, or whether to keep a trace's own."""
    text = str(typed).strip().lower()
    if switch := (switches("on", "off") | {"0": "off", "0s": "off", "0ms": "off"}).get(text):
        return switch == "on"
    return seconds(text[:-2]) / 1000 if re.fullmatch(r"[\d.]+ ?ms", text) else seconds(text)


Pause = Annotated[
    bool | float, PlainValidator(_pause), WithJsonSchema({"type": ["boolean", "string", "number"]})
]


class Goodput(Section, frozen=True):
    """A request is good if it finishes within all that are given."""

    ttft: Latency | None = Field(default=None, description="The time to its first token: `2s`")
    tpot: Latency | None = Field(default=None, description="Its mean time for a token: `80ms`")
    e2el: Latency | None = Field(default=None, description="The time to its last token")

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("it has no limit; write it like {ttft: 2s, tpot: 80ms}")
        return self


class Workload(Section, frozen=True):
    """Fixed-length load, the replay of a trace, prompts of one's own, or a mix of those."""

    type: Annotated[str, *one_of(_KEYS_OF_TYPE)] = Field(
        description="`fixed` sends prompts of a set length, `replay` plays conversations back, "
        "`prompts` sends your own, and `mix` sends other workloads together"
    )
    of: Shares = Field(
        default={},
        description="Mix, required: each workload's share of requests: `{chat: 70%, long: 30%}`",
    )

    isl: Length = Field(
        default=0,
        description="Fixed, required: the input tokens of each request, or the new ones of each "
        "turn. It may be a distribution, such as `512..2048` or `{median: 512, p99: 8192}`",
    )
    osl: Length = Field(
        default=0,
        description="Fixed, required: the output tokens, written as `isl` is. Prompts: those of "
        "each answer. Unset, the model ends each answer by itself",
    )
    turns: PositiveInt = Field(
        default=1, le=1000, description="Fixed: the requests of a conversation, whose history grows"
    )
    adapters: Several[Name] = Field(
        default=(), description="Fixed: LoRA adapters, which conversations take in turn"
    )
    range_ratio: Fraction = Field(
        default=1,
        gt=0,
        le=1,
        description="Fixed: draw both lengths evenly from this share of them up. InferenceX "
        "uses 0.8",
    )
    prefix_length: NonNegativeInt = Field(
        default=0, description="Fixed: tokens that all requests share, ahead of their own `isl`"
    )
    requests_per_user: PositiveInt | None = Field(
        default=None,
        description="All but replay: the measured requests for each unit of concurrency. With "
        "no length at all, a point ends once its figures are known, or with `start: together` "
        "after 10",
    )
    warmup_per_user: NonNegativeInt | None = Field(
        default=None,
        description="All but replay: the requests before those, which are not measured. At a "
        "rate, for each request a second. Unset, it is 1, or 2 with `start: together` and no "
        "`precision`",
    )
    precision: Annotated[Fraction, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="All but replay: end a point once its figures are known this well, such as "
        "`1%`. Its length is then only a limit",
    )
    max_cache_hit: Fraction = Field(
        default=0.05,
        ge=0,
        le=1,
        description="Fixed: the share of prompt tokens that may be cached, beyond the chat "
        "template",
    )

    file: LocalPath | None = Field(
        default=None,
        description="Prompts, required: JSON Lines, JSON or CSV, with `prompt`, `text` or "
        "`messages`",
    )

    trace: LocalPath | None = Field(
        default=None, description="Replay: a file of one of the formats, or a folder of WEKA files"
    )
    format: Annotated[str, *one_of(FORMATS)] | None = Field(
        default=None,
        description="Replay: `weka`, `mooncake`, `bailian`, `azure`, `burstgpt` or `sharegpt`. "
        "Unset, the trace shows it",
    )
    pace: Annotated[str, *one_of(("topology", "timestamps"), concurrency="topology")] | None = (
        Field(
            default=None,
            description="Replay: `timestamps` sends each request at its time in the trace. Unset, "
            "the topology sets the pace",
        )
    )
    speed: Rates = Field(
        default=(), description="Replay: how many times as fast as its timestamps: `[1, 2]`"
    )
    time_unit: Annotated[str, *one_of(("s", "ms"), seconds="s", milliseconds="ms")] | None = Field(
        default=None,
        description="Replay: `s` or `ms`, of a Mooncake trace's timestamps. Needed only where they "
        "could be either",
    )
    dataset: str | None = Field(
        default=None, description="Replay: one of aiperf's public data sets, in place of `trace`"
    )
    conversations: PositiveInt | None = Field(
        default=None,
        description="Replay: stop after this many, or after as many as the concurrency if "
        "that is more",
    )
    scenario: Annotated[str, *one_of((SCENARIO, "none"))] | None = Field(
        default=None,
        description="Replay: `inferencex-agentx-mvp` or `none`. Unset, it is used where it suits",
    )
    think_time: Pause = Field(
        default=True,
        description="Replay: whether to keep the trace's pauses between turns. Fixed: the pause "
        "before each later turn, such as `5s`. Unset, there is none",
    )
    max_osl: PositiveInt | None = Field(
        default=None, description="Replay: cap each answer at this many tokens"
    )
    max_context: PositiveInt | None = Field(
        default=None,
        description="Replay and prompts: the context to serve. What is longer may be left out of "
        "a replay",
    )
    cache_bust: Annotated[str, *one_of(("point", "conversation", "none"))] | None = Field(
        default=None,
        description="Replay and prompts: what starts with a cold cache: each `point`, each "
        "`conversation`, or `none`",
    )

    start: Annotated[str, *one_of(get_args(Start))] | None = Field(
        default=None,
        description="`staggered` measures the steady state, with users out of step. `together` "
        "starts all at once, as InferenceX and vLLM do. Unset, it is `staggered`, except under "
        "the scenario and for a trace of whole request bodies",
    )
    duration: Duration | None = Field(
        default=None,
        description="Send for this long. At its timestamps, play this much of the trace",
    )
    requests: PositiveInt | None = Field(
        default=None, description="Send this many at every pace, in place of a `duration`"
    )
    arrival: Annotated[str, *one_of(_BURSTINESS, gamma="bursty")] = Field(
        default="poisson", description="At a request rate: `poisson`, `constant` or `bursty`"
    )
    burstiness: float | None = Field(
        default=None,
        ge=0.01,
        le=100,
        description="For `bursty`, as vLLM has it: 1 is Poisson, and less is burstier. Unset, 0.25",
    )
    goodput: Goodput | None = Field(
        default=None, description="Limits for each request, which give `slo_attainment`"
    )
    max_error_rate: Fraction = Field(
        default=0.01, ge=0, lt=1, description="The share of requests that may fail"
    )
    body: Settings = Field(default={}, description="Fields to add to every request")
    client_args: Settings = Field(default={}, description="More flags for aiperf")
    client_env: Env = Field(default={}, description="Environment variables for aiperf")

    @property
    def speeds(self) -> tuple[float, ...]:
        """None of them, unless it is played at its timestamps."""
        return self.speed or ((1.0,) if self.pace == "timestamps" else ())

    @property
    def think_seconds(self) -> float:
        return 0 if isinstance(self.think_time, bool) else self.think_time

    @property
    def gap_shape(self) -> float | None:
        return self.burstiness or _BURSTINESS[self.arrival]

    @model_validator(mode="after")
    def _has_one_pace(self) -> Self:
        given = self.model_fields_set
        if self.requests and (other := given & {"duration", "conversations"}):
            raise BadKey("requests", f"`requests` and `{min(other)}` are both an end; keep one")
        if self.burstiness and "arrival" in given and self.arrival != "bursty":
            raise BadKey("burstiness", "this is for `arrival: bursty`; set that, or remove it")
        if self.speed and self.pace == "topology":
            raise BadKey("speed", "a speed is of timestamps; set `pace: timestamps`")
        for key in ("requests", "arrival", "burstiness", "think_time") if self.speeds else ():
            if key in given:
                raise BadKey(key, f"the timestamps set the pace, so `{key}` is idle; remove it")
        return self

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        is_drawn = any(isinstance(each, Lengths) for each in (self.isl, self.osl))
        if is_drawn and self.type == "prompts":
            raise BadKey("osl", "prompts take one `osl`; give each line its own `max_tokens`")
        if is_drawn and self.range_ratio < 1:
            raise BadKey("range_ratio", "a length is a distribution already; remove one of them")
        return self

    @model_validator(mode="after")
    def _has_pauses_of_its_type(self) -> Self:
        if self.type == "replay" and self.think_seconds not in (0, 1):
            raise BadKey("think_time", "a trace has its own pauses; write true or false")
        if self.type != "fixed" or "think_time" not in self.model_fields_set:
            return self
        if self.think_time is True:
            raise BadKey(
                "think_time", "a fixed workload has no pauses of its own; write it like 5s"
            )
        if self.think_seconds and self.turns == 1:
            raise BadKey("think_time", "this is the pause between turns; add `turns`, or remove it")
        return self

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for other, keys in _KEYS_OF_TYPE.items():
            for key in keys:
                if key in self.model_fields_set and key not in _KEYS_OF_TYPE[self.type]:
                    raise BadKey(key, f"`{key}` belongs to a {other} workload; remove it")
        if self.type == "prompts" and not self.file:
            raise BadKey("type", "prompts need a `file`; add it")
        if self.type == "mix" and not self.of:
            raise BadKey("type", "a mix needs its workloads; add `of: {chat: 70%, long: 30%}`")
        if self.type == "fixed" and not (self.isl and self.osl):
            raise BadKey("type", "a fixed workload needs `isl` and `osl`; add them")
        if self.type == "replay" and bool(self.trace) == bool(self.dataset):
            raise BadKey("type", "a replay needs a `trace` or a `dataset`; give exactly one")
        if self.dataset and not (self.duration or self.conversations or self.requests):
            raise BadKey("dataset", "a data set has no set end; add `duration` or `conversations`")
        if self.scenario == SCENARIO and not (self.duration and self.think_time):
            raise BadKey(
                "scenario", "the scenario keeps think time and needs a `duration`; mend it"
            )
        if self.scenario == SCENARIO and self.cache_bust not in (None, "conversation"):
            message = "the scenario keeps conversations apart; remove this, or set `scenario: none`"
            raise BadKey("cache_bust", message)
        if self.scenario == SCENARIO and self.start == "staggered":
            message = "the scenario starts as InferenceX does; remove this, or set `scenario: none`"
            raise BadKey("start", message)
        return self
