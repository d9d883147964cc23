"""A guess at a worker's speed, from what it has to read and to compute. docs/methods.md has it."""

import math
from dataclasses import dataclass, replace

from infersweep.orchestrator.model.search import Crew, Speed
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.weights import Part

NETWORK_GBS = 50
# Prefill workers of published sweeps reached from this to that share of their guessed speed.
PREFILL_SHARES = (0.12, 0.63)


@dataclass(frozen=True)
class Efficiency:
    """What engines make of a GPU. The figures were fitted to published sweeps.

    A `layer` takes so many seconds, and more for each `doubling` of the GPUs. The next four are
    shares of what the hardware could do, and AMD's GPUs take `amd` times as long.
    """

    layer: float = 42e-6
    doubling: float = 14e-6
    weights: float = 0.63
    cache: float = 0.62
    compute: float = 0.76
    link: float = 0.38
    amd: float = 1.3


USUAL = Efficiency()


def speed_of(fit: Fit, isl: int, osl: int, made: Efficiency = USUAL) -> Speed | None:
    """None where the model or the GPU is not known."""
    model, gpu, gpus, pp = fit.model.architecture, fit.gpu, fit.sizes.gpus, fit.sizes.pp
    if not (gpu and model.is_readable):
        return None
    slowness, bandwidth = made.amd if gpu.is_amd else 1, gpu.bandwidth_tbs * 1e12
    together = gpus // pp if model.experts else fit.tp  # the GPUs that wait for each other
    link = 1e9 * made.link * (gpu.link_gbs if together <= gpu.linked else NETWORK_GBS)
    flops = made.compute * gpus * gpu.flops(fit.model.weight_bytes or fit.use.weight_bytes or 2)
    sent = 8 * model.layers * model.hidden * (together - 1) / together / (fit.sizes.dp * pp)
    token = 2 * fit.model.active / flops + sent / link
    attention = 2 * isl * model.layers * model.heads * model.head_size
    unread = (Part.EXPERTS, Part.EMBEDDING, Part.OTHER_SENSES)
    read = sum(size for part, size in fit.parts.items() if part not in unread)
    context = isl + osl // 2
    cached = context * fit.bytes_of_a_token(context)
    waits = model.layers * (made.layer + made.doubling * math.log2(together))
    return Speed(
        fixed=slowness * (waits + pp * read / (made.weights * bandwidth)),
        experts=slowness * pp * fit.parts[Part.EXPERTS] / (made.weights * bandwidth),
        chosen=model.chosen,
        each=slowness * (token + cached / fit.sizes.dp / (made.cache * bandwidth)),
        prompt=slowness * isl * (token + attention / (made.compute * gpus * gpu.flops(2))),
    )


def with_guesses(
    crew: Crew, fit: Fit, lengths: tuple[int, int] | None, made: Efficiency = USUAL
) -> Crew:
    """`lengths` are the tokens in and out of a usual request, where those are known."""
    is_overfull = fit.cache_bytes == 0
    crew = replace(
        crew, kv_tokens=0 if is_overfull else fit.kv_tokens, offloaded=fit.offloaded_tokens
    )
    if not lengths:
        return crew
    isl, osl = lengths
    held = isl + osl // 2
    # An engine's own figure for its cache may not allow for sliding windows.
    kept = fit.bytes_of_a_token(held) / (fit.bytes_of_a_token(1) or 1)
    return replace(crew, speed=speed_of(fit, isl, osl, made), user_tokens=held * kept)
