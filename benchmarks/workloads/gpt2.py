"""Greedy generation with examples/gpt2.py, at distilgpt2's sizes. Each library uses its own key-value cache.

With the published weights the peer is `transformers`. With random ones, which need no network, the peers are
programs written for speed.
"""

import numpy as np

from ..goals import LEVEL_WITH_COMPILERS, Goal, Memory
from ..libraries import COMPILERS, OURS, installed
from ..workload import Workload, in_tf32, normal, stateful
from . import gpt2_check, gpt2_peers

MODEL, BLOCKS, HEADS = "distilbert/distilgpt2", 6, 12
WORDS, WIDTH, POSITIONS = 50257, 768, 1024
PROMPT, GENERATED = 8, 32  # tokens

# Each layer's weight, in units of the model's width. Its bias has the last of these sizes.
_LAYERS = {
    "ln_1": (1,),
    "attn.c_attn": (1, 3),
    "attn.c_proj": (1, 1),
    "ln_2": (1,),
    "mlp.c_fc": (1, 4),
    "mlp.c_proj": (4, 1),
}


def _shapes(words, width):
    layers = {f"h.{block}.{name}": units for block in range(BLOCKS) for name, units in _LAYERS.items()}
    shapes = {"wte.weight": (words, width), "wpe.weight": (POSITIONS, width)}
    for name, units in {**layers, "ln_f": (1,)}.items():
        shapes |= {f"{name}.weight": [width * each for each in units], f"{name}.bias": [width * units[-1]]}
    return shapes


_NAMES = list(_shapes(1, 1))


def _random_weight(seed, name, shape):
    """With a trainer's initial scales the model repeats one token, whatever is in its cache. With these it does not."""
    values = normal(seed, shape)
    if len(shape) == 1:
        return 0.1 * values + np.float32(name.endswith("weight"))
    values *= {"wte.weight": 0.1, "wpe.weight": 0.2}.get(name, (1.5 if "c_attn" in name else 1) / shape[0] ** 0.5)
    return values


def random_inputs(shrink):
    """The prompt, and then the weights."""
    shapes = (_shapes(WORDS, WIDTH) if shrink == 1 else _shapes(100, 2 * HEADS)).items()
    return [np.arange(PROMPT), *(_random_weight(seed, name, shape) for seed, (name, shape) in enumerate(shapes))]


def _published(shrink):
    if shrink > 1:  # so that a check downloads nothing
        return random_inputs(shrink)
    from safetensors.numpy import load_file

    from examples import gpt2

    folder = gpt2.locate(MODEL)
    text = gpt2.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(gpt2.TEXT).ids
    weights = load_file(folder / "model.safetensors")
    return [np.array(text[:PROMPT]), *(weights[f"transformer.{name}"] for name in _NAMES)]


def arranged(weights):
    from examples import gpt2

    return gpt2.Config(HEADS, 1e-5), gpt2.arrange(dict(zip(_NAMES, weights)).get, BLOCKS)


def _ours(prompt, *weights):
    from examples import gpt2

    model = arranged(weights)
    return lambda: gpt2.generate(*model, prompt, GENERATED)


def _transformers(prompt, *weights):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    (words, width), positions = weights[0].shape, len(weights[1])
    sizes = {"vocab_size": words, "n_embd": width, "n_positions": positions, "n_layer": BLOCKS, "n_head": HEADS}
    with torch.device("meta"):  # it takes the given weights, and allocates none of its own
        model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)).eval()
    model.transformer.load_state_dict(dict(zip(_NAMES, weights)), assign=True)
    model.tie_weights()

    @torch.inference_mode()
    def generate():
        return model.generate(prompt[None], max_new_tokens=GENERATED, do_sample=False, use_cache=True)[0, PROMPT:]

    return generate


def _reference(*inputs):
    import torch

    return _transformers(*map(torch.from_numpy, inputs))().numpy()


def _beside_transformers(library):
    if library.name == "numpy":  # no peer here: the right tokens are those of `transformers` on the CPU
        return _reference
    return stateful(_ours if library.package == OURS else _transformers)


def _beside_compilers(library):
    if library.package == OURS:
        return stateful(_ours)
    form = gpt2_peers.in_jax if library.package == "jax" else gpt2_peers.in_torch
    return stateful(lambda prompt, *weights: form(library, *arranged(weights), prompt, GENERATED))


def _critic(inputs, tolerance):
    return gpt2_check.critic(*arranged(inputs[1:]), inputs[0], GENERATED, tolerance)


def _needs(*packages):
    """These, and what the example imports."""

    def missing():
        absent = [name for name in (*packages, "tokenizers", "huggingface_hub", "safetensors") if not installed(name)]
        return f"needs {', '.join(absent)}" if absent else None

    return missing


WORKLOADS = [
    Workload(
        f"GPT-2 generation of {GENERATED} tokens",
        _beside_transformers,
        _published,
        0,
        (Goal(1), Memory()),
        ("torch",),
        missing=_needs("torch", "transformers"),
    ),
    exact := Workload(
        f"GPT-2 with random weights, {GENERATED} tokens",
        _beside_compilers,
        random_inputs,
        1e-4,
        LEVEL_WITH_COMPILERS,
        ("torch", *COMPILERS),
        replays=2,
        critic=_critic,
        missing=_needs(),
    ),
    in_tf32(exact, f"GPT-2, {GENERATED} tokens", 0.03),  # truncating in NumPy moves a score by 0.002 to 0.004
]
