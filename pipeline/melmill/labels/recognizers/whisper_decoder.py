"""Whisper's decoder, one token at a time, for a batch from which cuts drop out as they end.

transformers projects the encoder's 1,500 states into keys and values for every layer, and reads all of those
for every token. Here the projections move to the other side: the query goes through the keys' weights, and
the attended state through the values'. So every layer reads the same states, and a cut needs no cache of
them.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

CACHE_STEP = 32  # The cache of the tokens' own keys and values grows by this many at a time.


class Decoder:
    def __init__(self, network: Any, states: Tensor) -> None:
        """Takes the encoder's states, as `[cuts, frames, width]`."""
        self.network = network
        self.decoder = network.get_decoder()
        self.heads = network.config.decoder_attention_heads
        self.states = states
        self.length = 0
        # The shape is `[layers, keys and values, cuts, heads, tokens, width of a head]`.
        self.cache = states.new_empty(
            len(self.decoder.layers), 2, len(states), self.heads, 0, states.shape[2] // self.heads
        )

    def keep(self, cuts: Tensor) -> None:
        """Drops all the cuts but those with some indices."""
        self.states = self.states[cuts]
        self.cache = self.cache[:, :, cuts]

    def feed(self, tokens: Tensor) -> Tensor:
        """Takes one more token for each cut, and returns the last layer's state."""
        if self.length == self.cache.shape[4]:
            self.cache = torch.nn.functional.pad(self.cache, (0, 0, 0, CACHE_STEP))
        state = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[self.length]
        self.length += 1
        for layer, cache in zip(self.decoder.layers, self.cache):
            state = state + self.attend_to_tokens(layer.self_attn, layer.self_attn_layer_norm(state), cache)
            state = state + self.attend_to_audio(layer.encoder_attn, layer.encoder_attn_layer_norm(state))
            state = state + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(state))))
        return self.decoder.layer_norm(state)

    def by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(1, (self.heads, -1))

    def attend_to_tokens(self, attention: Any, state: Tensor, cache: Tensor) -> Tensor:
        keys, values = cache[:, :, :, : self.length]
        keys[:, :, -1] = self.by_head(attention.k_proj(state))
        values[:, :, -1] = self.by_head(attention.v_proj(state))
        query = self.by_head(attention.q_proj(state))[:, :, None]
        return attention.out_proj(scaled_dot_product_attention(query, keys, values).flatten(1))

    def attend_to_audio(self, attention: Any, state: Tensor) -> Tensor:
        key_weights, value_weights = (
            one.weight.unflatten(0, (self.heads, -1)) for one in (attention.k_proj, attention.v_proj)
        )
        query = self.by_head(attention.q_proj(state) * attention.scaling)
        # Each head is one row of queries here, in the space of the states.
        queries = (query.transpose(0, 1) @ key_weights).transpose(0, 1).contiguous()[:, None]
        states = self.states[:, None]
        attended = scaled_dot_product_attention(queries, states, states, scale=1.0)[:, 0]
        values = (attended.transpose(0, 1) @ value_weights.mT).transpose(0, 1).flatten(1)
        return attention.out_proj(values + attention.v_proj.bias)
