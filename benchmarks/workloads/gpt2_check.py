"""Judges greedy generation. Rounding may decide a near-tie either way, and then all the later tokens differ.

So tokens are not compared with another library's. Each must have the best score, or very nearly, given those that
came before it in the same result. The scores are NumPy's in float64, from one pass with no cache.
"""

import functools
import math

import numpy as np


def scores(config, weights, tokens):
    def norm(x, weight, bias):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + config.epsilon) * weight + bias

    def linear(x, weight, bias):
        return x @ weight + bias

    x = weights["tokens"][tokens].astype(np.float64) + weights["positions"][: len(tokens)]
    for block in weights["blocks"]:
        packed = linear(norm(x, *block["ln_1"]), *block["attn.c_attn"])
        queries, keys, values = packed.reshape(len(x), 3, config.heads, -1).transpose(1, 2, 0, 3)
        shares = np.tril(np.exp(queries @ keys.mT / math.sqrt(keys.shape[-1])))
        mixed = shares / shares.sum(-1, keepdims=True) @ values
        x = x + linear(mixed.swapaxes(0, 1).reshape(x.shape), *block["attn.c_proj"])
        h = linear(norm(x, *block["ln_2"]), *block["mlp.c_fc"])
        x = x + linear(h / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))), *block["mlp.c_proj"])
    return norm(x, *weights["ln_f"]) @ weights["tokens"].T


def critic(config, weights, prompt, count, tolerance):
    """A function that says what is wrong with the tokens. The tolerance is in standard deviations of the scores."""

    @functools.cache  # most libraries agree
    def shortfalls(*tokens):
        found = scores(config, weights, np.array([*prompt, *tokens[:-1]]))[-count:]
        return (found.max(-1) - found[np.arange(count), tokens]) / found.std(-1)

    def fault(tokens):
        if tokens.shape != (count,) or tokens.dtype.kind != "i":
            return f"{tokens.dtype}{tokens.shape} in place of {count} tokens"
        if tokens.min() < 0 or tokens.max() >= len(weights["tokens"]):
            return "tokens that the model does not have"
        wrong = np.count_nonzero(~(shortfalls(*tokens.tolist()) <= tolerance))
        return f"{wrong} of {count} tokens that are not the likeliest" if wrong else None

    return fault
