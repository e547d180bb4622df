"""GPT-2's greedy generation in PyTorch and JAX, with a cache of fixed size and one program for each whole step.

Each takes the weights as `examples/gpt2.py` arranges them, and returns a function of no arguments.
"""

import functools

import numpy as np


def _cache_shape(config, weights, length):
    return config.heads, length, weights["tokens"].shape[1] // config.heads


def in_torch(library, config, weights, prompt, count):
    """A step reads and writes only buffers that stay where they are, so a graph of it copies nothing."""
    torch, nn = library.xp, library.xp.nn.functional
    length = len(prompt) + count
    zeros = lambda shape, dtype=np.float32: library.from_host(np.zeros(shape, dtype))
    caches = [[zeros((1, *_cache_shape(config, weights, length - 1))) for _ in "kv"] for _ in weights["blocks"]]
    text, last = zeros(length, np.int64), zeros(1, np.int64)  # and the position of its last token

    def norm(x, weight, bias):
        return nn.layer_norm(x, weight.shape, weight, bias, config.epsilon)

    def linear(x, weight, bias):
        return torch.addmm(bias, x, weight)

    def advance(tokens, positions):
        x = weights["tokens"][tokens] + weights["positions"][positions]
        hidden = torch.arange(length - 1, device=x.device) > positions[:, None]
        mask = x.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)
        for block, (keys, values) in zip(weights["blocks"], caches):
            packed = linear(norm(x, *block["ln_1"]), *block["attn.c_attn"])
            query, key, value = packed.view(1, len(x), 3, config.heads, -1).permute(2, 0, 3, 1, 4)
            keys[:, :, positions], values[:, :, positions] = key, value
            mixed = nn.scaled_dot_product_attention(query, keys, values, mask)
            x = x + linear(mixed.transpose(1, 2).reshape(x.shape), *block["attn.c_proj"])
            wide = nn.gelu(linear(norm(x, *block["ln_2"]), *block["mlp.c_fc"]), approximate="tanh")
            x = x + linear(wide, *block["mlp.c_proj"])
        following = positions[-1:] + 1
        text[following] = nn.linear(norm(x[-1:], *weights["ln_f"]), weights["tokens"]).argmax(-1)
        last.copy_(following)

    compile = functools.partial(library.compile, fullgraph=True)
    prefill = compile(lambda: advance(prompt, torch.arange(len(prompt), device=prompt.device)))
    decode = compile(lambda: advance(text[last], last))

    @torch.no_grad()
    def generate():
        prefill()
        for _ in range(count - 1):
            decode()
        return text[len(prompt) :].clone()

    return generate


def in_jax(library, config, weights, prompt, count):
    """A step is given the caches, the tokens so far and their number, and reuses the buffers of all three."""
    import jax

    xp, update = library.xp, jax.lax.dynamic_update_slice_in_dim
    heads, room, depth = _cache_shape(config, weights, len(prompt) + count - 1)

    def norm(x, weight, bias):
        return jax.nn.standardize(x, epsilon=config.epsilon) * weight + bias

    def linear(x, weight, bias):
        return x @ weight + bias

    def advance(weights, caches, text, tokens, start):
        x = weights["tokens"][tokens] + jax.lax.dynamic_slice_in_dim(weights["positions"], start, len(tokens))
        visible, filled = xp.arange(room) <= start + xp.arange(len(tokens))[:, None], []
        for block, cache in zip(weights["blocks"], caches):
            packed = linear(norm(x, *block["ln_1"]), *block["attn.c_attn"])
            query, *new = xp.unstack(packed.reshape(len(x), 3, heads, depth), axis=1)
            filled.append([update(old, each, start, 0) for old, each in zip(cache, new)])
            mixed = jax.nn.dot_product_attention(query, *filled[-1], mask=visible[None])
            x = x + linear(mixed.reshape(x.shape), *block["attn.c_proj"])
            wide = jax.nn.gelu(linear(norm(x, *block["ln_2"]), *block["mlp.c_fc"]), approximate=True)
            x = x + linear(wide, *block["mlp.c_proj"])
        chosen, last = xp.argmax(weights["tokens"] @ norm(x[-1], *weights["ln_f"])), start + len(tokens)
        return filled, text.at[last - len(prompt)].set(chosen), last

    @library.compile
    def prefill(weights, prompt):
        caches = [[xp.zeros((room, heads, depth)) for _ in "kv"] for _ in weights["blocks"]]
        return advance(weights, caches, xp.zeros(count, prompt.dtype), prompt, xp.int32(0))

    def step(weights, caches, text, last):
        return advance(weights, caches, text, text[last - len(prompt)][None], last)

    decode = library.compile(step, donate_argnums=(1, 2, 3))

    def generate():
        state = prefill(weights, prompt)
        for _ in range(count - 1):
            state = decode(weights, *state)
        return state[1]

    return generate
