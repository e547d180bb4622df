"""GPT-2 with its published weights: continues a prompt, is fine-tuned on a short text, and continues it again."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

import gputensor as gt

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
# Settings of config.json that would change the arithmetic, and the one value of each that is written here.
SUPPORTED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}
LAYERS = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
PROMPT = "The lighthouse keeper"
TEXT = (
    "The lighthouse keeper counted the ships each night and wrote their names in a green book. "
    "When the fog came in, she rang the bell until morning."
)


@dataclasses.dataclass(frozen=True)
class Config:
    heads: int
    epsilon: float


def locate(model):
    """The folder with a model's files, which are downloaded unless `model` is itself a folder."""
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))


def arrange(read, blocks):
    """The weights, given a function from the name of each in the published files to its tensor."""

    def layer(name):
        return read(f"{name}.weight"), read(f"{name}.bias")

    return {
        "tokens": read("wte.weight"),
        "positions": read("wpe.weight"),
        "blocks": [{name: layer(f"h.{block}.{name}") for name in LAYERS} for block in range(blocks)],
        "ln_f": layer("ln_f"),
    }


def load(folder):
    """The configuration, and the weights as float32 on the default device."""
    settings = json.loads((folder / "config.json").read_text())
    for name, value in SUPPORTED.items():
        if settings.get(name, value) != value:
            raise ValueError(f"{folder} has {name}={settings[name]!r}, and only {value!r} is supported")
    with safe_open(folder / "model.safetensors", "numpy") as file:
        prefix = "transformer." if "transformer.wte.weight" in set(file.keys()) else ""
        weights = arrange(
            lambda name: gt.asarray(file.get_tensor(prefix + name), dtype=gt.float32), settings["n_layer"]
        )
    return Config(settings["n_head"], settings["layer_norm_epsilon"]), weights


def linear(x, weight, bias):
    return x @ weight + bias


def attention(config, block, x, positions, cache):
    *batch, length, _ = x.shape
    packed = linear(x, *block["attn.c_attn"]).reshape(*batch, length, 3, config.heads, -1)
    queries, keys, values = (part.swapaxes(-3, -2) for part in gt.unstack(packed, axis=-3))  # (head, position, depth)
    if cache is None:
        mixed = gt.nn.attention(queries, keys, values, causal=True)
    else:
        cache["keys"][:, positions] = keys
        cache["values"][:, positions] = values
        visible = gt.arange(cache["keys"].shape[-2]) <= positions[:, None]  # hides the future, and so the unused end
        mixed = gt.nn.attention(queries, cache["keys"], cache["values"], mask=visible)
    return linear(mixed.swapaxes(-3, -2).reshape(x.shape), *block["attn.c_proj"])


def feed_forward(block, x):
    return linear(gt.nn.gelu(linear(x, *block["mlp.c_fc"]), approximate=True), *block["mlp.c_proj"])


def features(config, weights, tokens, start=0, caches=None):
    """A vector for each token. With caches, the tokens follow the `start` that are already in them, and are added."""
    positions = start + gt.arange(tokens.shape[-1])
    x = weights["tokens"][tokens] + weights["positions"][positions]
    for block, cache in zip(weights["blocks"], caches or [None] * len(weights["blocks"])):
        x = x + attention(config, block, gt.nn.layer_norm(x, *block["ln_1"], config.epsilon), positions, cache)
        x = x + feed_forward(block, gt.nn.layer_norm(x, *block["ln_2"], config.epsilon))
    return gt.nn.layer_norm(x, *weights["ln_f"], config.epsilon)


def logits(config, weights, tokens):
    """At each position, a score for every token that could come next. Leading axes are a batch."""
    return features(config, weights, tokens) @ weights["tokens"].T


def empty_caches(config, weights, length):
    """Room in each block for the keys and values of this many tokens."""
    limit, width = weights["positions"].shape
    if length > limit:
        raise ValueError(f"the model can attend to {limit} tokens, and {length} are needed")
    shape = (config.heads, length, width // config.heads)
    return [{name: gt.zeros(shape, dtype=gt.float32) for name in ("keys", "values")} for _ in weights["blocks"]]


def advance(config, weights, caches, tokens, start):
    """Writes the tokens into the caches, in place. Returns the greedy choice of the next, with shape (1,)."""
    last = features(config, weights, tokens, start, caches)[-1:]
    return gt.argmax(last @ weights["tokens"].T, axis=-1)


decode = gt.jit(advance, static_argnames="config")  # traced once for each length of cache


def generate(config, weights, prompt, count):
    """The `count` tokens that follow the prompt's. Nothing here waits for a GPU."""
    if not len(prompt) or count < 1:
        raise ValueError("generating needs a prompt, and a count of at least 1")
    caches = empty_caches(config, weights, len(prompt) + count - 1)
    chosen = [advance(config, weights, caches, prompt, 0)]  # runs once, so compiling would not pay
    # Each position is a 0-d tensor, an input of the one trace. A Python integer would be traced anew.
    for position in gt.arange(len(prompt), len(prompt) + count - 1):
        chosen.append(decode(config, weights, caches, chosen[-1], position))
    return gt.concat(chosen)


def loss(weights, config, tokens):
    """The mean cross-entropy of each token, given those before it."""
    return gt.mean(gt.nn.cross_entropy(logits(config, weights, tokens[..., :-1]), tokens[..., 1:]))


def trainer(config, weights, rate):
    """A compiled function of tokens, which takes one step of Adam in place and returns the loss before it."""
    optimiser = gt.optim.Adam(weights, rate)

    @gt.jit
    def step(tokens):
        value, gradients = gt.value_and_grad(loss)(weights, config, tokens)
        optimiser.step(gradients)
        return value

    return step


def run(options):
    folder = locate(options.model)
    config, weights = load(folder)
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    prompt, text = (gt.asarray(tokenizer.encode(each).ids, dtype=gt.int64) for each in (options.prompt, options.text))
    if options.steps and not 2 <= len(text) <= len(weights["positions"]):
        raise ValueError(f"--text must have from 2 to {len(weights['positions'])} tokens, and has {len(text)}")

    def continuation():
        return tokenizer.decode(prompt.tolist() + generate(config, weights, prompt, options.tokens).tolist())

    print(f"{options.model} on {prompt.device}:\n{continuation()}\n")
    if options.steps:
        step = trainer(config, weights, options.rate)
        for number in range(1, options.steps + 1):
            print(f"Loss before step {number}: {float(step(text)):.4f}")
        print(f"Loss after: {float(loss(weights, config, text)):.4f}\n\nFine-tuned:\n{continuation()}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder, or a name (default: %(default)s)")
    parser.add_argument("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    parser.add_argument("--prompt", default=PROMPT, help="the text to continue (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate (default: %(default)s)")
    parser.add_argument("--text", default=TEXT, help="the text to fine-tune on")
    parser.add_argument("--steps", type=int, default=5, help="of fine-tuning; 0 for none (default: %(default)s)")
    parser.add_argument("--rate", type=float, default=1e-4, help="Adam's learning rate (default: %(default)s)")
    options = parser.parse_args(arguments)
    if options.steps < 0:
        parser.error("--steps must be at least 0")
    try:
        with gt.Context(options.device):
            run(options)
    except (OSError, ValueError, SafetensorError, gt.DeviceError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
