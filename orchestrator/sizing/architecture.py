"""A model's shape, from its `config.json`: its tensors, and what a token takes in its cache."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# The families that are known to have the tensors below, or more. Any other is only guessed at.
_FAMILIES = re.compile(
    r"llama|mi[sx]tral|qwen[23](_5)?(_moe)?|gemma[23]?|phi3|deepseek_v\d+|kimi_k2|gpt_oss"
    r"|minimax_m\d|glm4(_moe)?|glm_moe_dsa"
)
# Words in the keys of a config, each with the kind of attention that it shows.
_OTHER_ATTENTION = {
    "compress_ratio": "compressed",
    "linear_": "linear",
    "mamba": "Mamba",
    "hybrid_": "hybrid",
    "index_topk": "sparse",
    "sparse_attention": "sparse",
    "attention_chunk": "chunked",
    "kv_shared": "shared",
}
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
_EXPERTS = ("n_routed_experts", "num_local_experts", "num_experts")
MOST_LAYERS = 10_000


@dataclass(frozen=True)
class Architecture:
    """`config` is flat: it has the fields of a `text_config` among its own."""

    config: Mapping[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Architecture":
        text = config.get("text_config")
        return cls({**config, **text} if isinstance(text, Mapping) else config)

    def size(self, *names: str) -> int:
        """The first of these fields that is a number, or 0."""
        values = map(self.config.get, names)
        return next((int(x) for x in values if type(x) in (int, float) and x and 1 <= x < 2**53), 0)

    @property
    def hidden(self) -> int:
        return self.size("hidden_size")

    @property
    def layers(self) -> int:
        return min(self.size("num_hidden_layers"), MOST_LAYERS)

    @property
    def heads(self) -> int:
        return self.size("num_attention_heads")

    @property
    def head_size(self) -> int:
        return self.size("head_dim") or self.hidden // max(1, self.heads)

    @property
    def kv_heads(self) -> int:
        """Latent attention has one entry for all heads."""
        return 1 if self.size("kv_lora_rank") else self.size("num_key_value_heads") or self.heads

    @property
    def longest_context(self) -> int:
        """0 if it is unknown, as where the positions are stretched."""
        rope = self.config.get("rope_scaling") or self.config.get("rope_parameters")
        first = rope.get("original_max_position_embeddings") if isinstance(rope, Mapping) else None
        longest = self.size("max_position_embeddings")
        return longest if first != longest else 0

    @property
    def experts(self) -> int:
        return self.size(*_EXPERTS)

    @property
    def expert_size(self) -> int:
        return self.size("moe_intermediate_size", "intermediate_size")

    @property
    def chosen(self) -> float:
        """The share of the experts that one token goes through."""
        return min(
            1, (self.size("num_experts_per_tok", "experts_per_token") or 1) / (self.experts or 1)
        )

    @property
    def is_readable(self) -> bool:
        return bool(self.hidden and self.layers and self.heads and self.expert_size)

    @property
    def is_familiar(self) -> bool:
        family = str(self.config.get("model_type")).removesuffix("_text")
        return self.is_readable and bool(_FAMILIES.fullmatch(family))

    @cached_property
    def unknown_attention(self) -> str | None:
        """Its kind, if the size of its cache does not follow from the formulas here."""
        keys = " ".join(key for key, value in self.config.items() if value)
        named = (kind for word, kind in _OTHER_ATTENTION.items() if word in keys)
        is_usual = self.is_readable and set(self._kinds) <= {_FULL, _SLIDING}
        return next(named, None if is_usual else "its kind of")

    @property
    def has_uncounted_tensors(self) -> bool:
        return "engram_layer_ids" in self.config

    @cached_property
    def _kinds(self) -> list[str]:
        """The kind of attention of each layer."""
        config = self.config
        if isinstance(listed := config.get("layer_types"), list) and len(listed) == self.layers:
            return list(map(str, listed))
        if not self.size("sliding_window") or config.get("use_sliding_window") is False:
            return [_FULL] * self.layers
        usual = {"gemma2": 2, "gemma3_text": 6}.get(str(config.get("model_type")))
        period = self.size("sliding_window_pattern") or usual
        return [_FULL if period and not (n + 1) % period else _SLIDING for n in range(self.layers)]

    def cached_values(self, context: int, tp: int) -> float:
        """The numbers that one of `tp` GPUs keeps for each token of a request that is so long."""
        kept = min(1, self.size("sliding_window") / context)
        layers = sum({_SLIDING: kept, _LINEAR: 0}.get(kind, 1) for kind in self._kinds)
        if rank := self.size("kv_lora_rank"):
            return layers * (rank + self.size("qk_rope_head_dim"))
        return layers * 2 * self.head_size * max(1, self.kv_heads / tp)

    def tensors(self) -> Iterator[tuple[str, int]]:
        """The name and the number of weights of each. One stands for all of a layer's experts."""
        embedding = self.size("vocab_size") * self.hidden
        yield "model.embed_tokens", embedding
        if not self.config.get(
            "tie_word_embeddings", "gemma" in str(self.config.get("model_type"))
        ):
            yield "lm_head", embedding
        for layer, kind in enumerate(self._kinds):
            attention = self._linear() if kind == _LINEAR else self._attention()
            for name, count in (*attention, *self._mlp(layer)):
                yield f"model.layers.{layer}.{name}", count

    def _attention(self) -> Iterator[tuple[str, int]]:
        hidden, heads, size = self.hidden, self.heads, self.head_size
        rope, latent = self.size("qk_rope_head_dim"), self.size("kv_lora_rank")
        if latent:
            plain, value = self.size("qk_nope_head_dim"), self.size("v_head_dim")
            queries, output = heads * (plain + rope), heads * value * hidden
            yield "self_attn.kv_a_proj_with_mqa", hidden * (latent + rope)
            yield "self_attn.kv_b_proj", latent * heads * (plain + value)
        else:
            queries = heads * size * (2 if self.config.get("attn_output_gate") else 1)
            narrow = self.size("o_lora_rank") * (heads * size + self.size("o_groups") * hidden)
            output = narrow or heads * size * hidden
            yield from ((f"self_attn.{x}_proj", hidden * self.kv_heads * size) for x in "kv")
        if rank := self.size("q_lora_rank"):
            yield "self_attn.q_a_proj", hidden * rank
        yield f"self_attn.q{'_b' * bool(rank)}_proj", (rank or hidden) * queries
        yield "self_attn.o_proj", output

    def _linear(self) -> Iterator[tuple[str, int]]:
        keys, values = (
            self.size(f"linear_num_{x}_heads") * self.size(f"linear_{x}_head_dim")
            for x in ("key", "value")
        )
        yield "linear_attn.in_proj", self.hidden * 2 * (keys + values)
        yield "linear_attn.out_proj", self.hidden * values

    def _mlp(self, layer: int) -> Iterator[tuple[str, int]]:
        each = 3 * self.hidden
        if not self._has_experts(layer):
            yield "mlp.up_proj", each * self.size("dense_intermediate_size", "intermediate_size")
            return
        shared = self.size("shared_expert_intermediate_size", "shared_intermediate_size")
        shared = shared or self.size("n_shared_experts") * self.expert_size
        yield "mlp.gate", self.hidden * self.experts
        yield "mlp.experts.0.up_proj", each * self.expert_size * self.experts
        yield "mlp.shared_experts.up_proj", each * shared

    def _has_experts(self, layer: int) -> bool:
        dense, listed = self.config.get("mlp_only_layers"), self.config.get("moe_layer_freq")
        step = self.size("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq") or 1
        return bool(
            self.experts
            and layer >= self.size("first_k_dense_replace")
            and not (isinstance(dense, list) and layer in dense)
            and not (isinstance(listed, list) and listed[layer : layer + 1] == [0])
            and not (layer + 1) % step
        )
