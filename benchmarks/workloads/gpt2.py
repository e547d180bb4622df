"""Greedy generation with examples/gpt2.py, beside `transformers`. Each uses its own key-value cache."""

import numpy as np
from safetensors.numpy import load_file

from ..goals import Goal, Memory
from ..libraries import OURS, installed
from ..workload import Workload, normal, stateful

MODEL, BLOCKS, HEADS = "distilbert/distilgpt2", 6, 12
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
    shapes = {"wte.weight": (words, width), "wpe.weight": (PROMPT + GENERATED, width)}
    for name, units in {**layers, "ln_f": (1,)}.items():
        shapes |= {f"{name}.weight": [width * each for each in units], f"{name}.bias": width * units[-1]}
    return shapes


_NAMES = list(_shapes(1, 1))


def _inputs(shrink):
    """The prompt, and then the weights. Shrunk, they are tiny and random, so that a check downloads nothing."""
    if shrink > 1:
        shapes = _shapes(100, 2 * HEADS).items()
        weights = [normal(seed, shape) * (0.1 if "bias" in name else 0.5) for seed, (name, shape) in enumerate(shapes)]
        return [np.arange(PROMPT), *weights]
    from examples import gpt2

    folder = gpt2.locate(MODEL)
    text = gpt2.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(gpt2.TEXT).ids
    weights = load_file(folder / "model.safetensors")
    return [np.array(text[:PROMPT]), *(weights[f"transformer.{name}"] for name in _NAMES)]


def _ours(prompt, *weights):
    from examples import gpt2

    config, weights = gpt2.Config(HEADS, 1e-5), gpt2.arrange(dict(zip(_NAMES, weights)).get, BLOCKS)
    return lambda: gpt2.generate(config, weights, prompt, GENERATED)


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


def _program(library):
    if library.name == "numpy":  # no peer here: the right tokens are those of `transformers` on the CPU
        return _reference
    return stateful(_ours if library.package == OURS else _transformers)


def _missing():
    absent = [name for name in ("torch", "transformers", "tokenizers", "huggingface_hub") if not installed(name)]
    return f"needs {', '.join(absent)}" if absent else None


WORKLOADS = [
    Workload(
        f"GPT-2 generation of {GENERATED} tokens",
        _program,
        _inputs,
        0,
        (Goal(1), Memory()),
        ("torch",),
        missing=_missing,
    )
]
