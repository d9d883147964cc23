"""What one worker holds on each of its GPUs, and what keeps it from starting."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.sizing.hardware import GIB, GpuType
from infersweep.orchestrator.sizing.weights import Checkpoint, Part
from infersweep.runners.engines.memory import MemoryUse
from infersweep.runners.launch import Parallelism

# What a GPU holds beside weights and cache: for the engine itself, and for talking to others.
RESERVE, FOR_OTHERS = 0.25 * GIB, 1.5 * GIB
# What sampling takes for each word of the vocabulary, and each sequence.
LOGIT_BYTES = 9
# What is kept for each number of a step that goes to an expert.
ROUTED_BYTES = 10
# A refusal leaves this much room for an error in the weights, and in the GPU's memory.
DOUBT = 0.02


@dataclass(frozen=True)
class Fit:
    """A model on one worker. `context` is the tokens of its longest request, or 0 if unknown."""

    model: Checkpoint
    gpu: GpuType | None
    sizes: Parallelism
    use: MemoryUse
    context: int

    @cached_property
    def parts(self) -> Counter[Part]:
        """The bytes of each on one GPU."""
        sizes, use = self.sizes, self.use
        tp, every = self.tp, sizes.gpus // sizes.pp
        rest = every if use.shares_mlp else tp
        shards = {Part.EXPERTS: every, Part.WHOLE: 1, Part.ATTENTION: tp}
        shards[Part.KEYS] = min(tp, self.model.architecture.kv_heads or tp)
        whole = self.model.bytes_by_part(use.float_bytes, use.weight_bytes)
        return Counter(
            {part: n // (shards.get(part, rest) * sizes.pp) for part, n in whole.items()}
        )

    @property
    def tp(self) -> int:
        """The GPUs of one rank and stage, with those that other flags add."""
        return max(1, self.sizes.gpus // (self.sizes.pp * self.sizes.dp))

    @property
    def weights_gib(self) -> float | None:
        return self.parts.total() / GIB or None

    @property
    def token_bytes(self) -> float:
        """What a token takes on each GPU of its rank."""
        return self.bytes_of_a_token(
            self.context or self.model.architecture.longest_context or 2**15
        )

    @property
    def worker_token_bytes(self) -> float:
        """What it takes on all of them together, with the copies that they keep."""
        return self.token_bytes * self.tp * self.sizes.pp

    def bytes_of_a_token(self, context: int) -> float:
        each = self.use.kv_bytes or self.model.kv_bytes or self.use.float_bytes
        shards = self.sizes.pp * self.use.cache_shards
        return each * self.model.architecture.cached_values(context, self.tp) / shards

    @cached_property
    def kv_tokens(self) -> int | None:
        """The capacity of the whole worker."""
        limits = [self.use.cache_tokens] if self.use.cache_tokens else []
        if not self.model.architecture.unknown_attention and self.cache_bytes is not None:
            limits.append(int(self.cache_bytes / self.token_bytes))
        return self.sizes.dp * min(limits) if limits else None

    @property
    def cache_bytes(self) -> float | None:
        """On each GPU."""
        if self.use.cache_bytes or not (self.gpu and self.parts):
            return self.use.cache_bytes
        room = self.use.share * self.gpu.memory_gib * GIB - self.parts.total() - self._reserve
        return max(0, room * self.use.cache_share)

    @property
    def offloaded_tokens(self) -> float:
        """The capacity of its cache in host memory, which also has what the GPUs' has."""
        if self.use.offload_bytes and not self.model.architecture.unknown_attention:
            return self.use.offload_bytes / self.worker_token_bytes
        return self.use.offload_ratio * (self.kv_tokens or 0)

    @property
    def unknown(self) -> str | None:
        """What cannot be said of it."""
        architecture = self.model.architecture
        if not self.parts:
            return "its config is of a form that is not known"
        if kind := architecture.unknown_attention:
            lacks = architecture.has_uncounted_tensors and not self.model.files.tensors
            return f"the cache of {kind} attention is unknown" + ", and so are some weights" * lacks
        return None if self.kv_tokens is not None else "the cache is unknown, since the GPU is"

    @cached_property
    def obstacle(self) -> str | None:
        """Why it certainly cannot start."""
        if not (self.use.is_certain and self.model.is_certain):
            return None
        return self._uneven_heads() or self._lack_of_room()

    def _uneven_heads(self) -> str | None:
        model, tp = self.model.architecture, self.sizes.tp
        if self.sizes.held or not model.is_familiar:
            return None
        if model.heads % tp:
            return f"its {model.heads} attention heads do not divide over tp {tp}"
        if model.kv_heads % tp and tp % model.kv_heads:
            return f"its {model.kv_heads} KV heads do not divide over tp {tp}"
        return None

    def _lack_of_room(self) -> str | None:
        if not self.gpu:
            return None
        use, allowed = self.use, self.use.most_share * self.gpu.memory_gib
        weights = (self.parts.total() - self.parts[Part.OTHER_SENSES]) / GIB
        room = (allowed - (1 - DOUBT) * weights) * GIB
        if room <= 0:
            return f"its weights take {weights:,.1f} GiB on each GPU, and it may use {allowed:,.1f}"
        model, needed = self.model.architecture, max(use.context, self.context)
        if model.unknown_attention or not model.is_familiar or self.sizes.held or not needed:
            return None
        # Some engines choose an 8-bit cache by themselves for latent attention.
        smaller = 2 if model.size("kv_lora_rank") and not use.kv_bytes else 1
        most = int(smaller * min(room, use.cache_bytes or room) / self.bytes_of_a_token(needed))
        if most < needed:
            return f"its cache holds at most {most:,} tokens, and one request may have {needed:,}"
        return None

    @property
    def _reserve(self) -> float:
        """With the activations of its largest step, or of sampling for its largest batch."""
        model = self.model.architecture
        inner = model.expert_size * max(1, model.chosen * model.experts) / self.tp
        step = self.use.step_tokens * self.use.float_bytes * (1.5 * inner + 2 * model.hidden)
        logits = LOGIT_BYTES * self.use.sequences * model.size("vocab_size")
        routed = ROUTED_BYTES * self.use.step_tokens * model.chosen * model.experts * model.hidden
        return RESERVE + FOR_OTHERS * (self.sizes.gpus > 1) + max(step, logits) + routed
