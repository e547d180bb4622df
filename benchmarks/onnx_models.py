"""Checks two imported ONNX models against ONNX Runtime, and on the CPU times them beside it.

It downloads Xenova/all-MiniLM-L6-v2, and has PyTorch export ResNet-18 with its published weights.
"""

import argparse
import contextlib
import functools
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gputensor as gt

from . import timing
from .libraries import OURS

PEER = "onnxruntime"
TOLERANCE = 1e-4  # of the largest result
EFFORT = timing.Effort(rounds=31, seconds=0.05, budget=10, fewest=15, processes=1)


class Runtime(NamedTuple):
    """What `timing.measure` needs of a library whose calls have finished when they return."""

    name: str
    turn = contextlib.nullcontext

    def wait(self, result):
        pass


def minilm():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(batch, length):
    """The last is half padding."""
    mask = np.ones((batch, length), np.int64)
    mask[-1, length // 2 :] = 0
    tokens = np.random.default_rng(0).integers(30_000, size=(batch, length))
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def images(batch, side):
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)}


def error_of(graph, session, feeds):
    (ours,), (theirs,) = graph(**feeds).values(), session.run(None, feeds)
    return float(abs(ours.numpy() - theirs).max() / abs(theirs).max()) if ours.shape == theirs.shape else np.inf


def compare(name, path, cases, is_timed):
    import onnxruntime

    start = time.perf_counter()
    graph = gt.onnx.load(path)
    print(f"{name} loads in {time.perf_counter() - start:.2f} s")
    session, is_right = onnxruntime.InferenceSession(path), True
    for feeds in cases:
        error = error_of(graph, session, feeds)
        line = f"  {next(iter(feeds.values())).shape}: differs by {error:.1e}"
        is_right &= error <= TOLERANCE
        if is_timed and error <= TOLERANCE:  # both take NumPy's arrays
            calls = {
                Runtime(OURS): functools.partial(graph, **feeds),
                Runtime(PEER): functools.partial(session.run, None, feeds),
            }
            found = timing.summarize(timing.measure(calls, timing.clock_for("cpu"), EFFORT))
            times = ", ".join(f"{key} {each['median'] * 1e3:.2f} ms" for key, each in found["times"].items())
            line += f"; {times}: {found['speedup']:.2f}x"
        print(line, flush=True)
    return is_right


def main(arguments=None):
    from examples import onnx_head

    parser = argparse.ArgumentParser(prog="python -m benchmarks.onnx_models", description=__doc__)
    parser.add_argument("--device", default="cpu", help="on another, it only checks small inputs")
    is_cpu = (device := parser.parse_args(arguments).device) == "cpu"
    texts = [(1, 16), (1, 128), (8, 128), (32, 32)] if is_cpu else [(1, 5), (2, 12)]
    pictures = [(1, 224), (8, 224), (4, 128)] if is_cpu else [(1, 64), (2, 40)]
    with gt.Context(device), tempfile.TemporaryDirectory() as folder:
        onnx_head.export_resnet(path := Path(folder, "resnet18.onnx"), onnx_head.published_weights())
        results = [
            compare("all-MiniLM-L6-v2", minilm(), [sentences(*each) for each in texts], is_cpu),
            compare("ResNet-18", path, [images(*each) for each in pictures], is_cpu),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
