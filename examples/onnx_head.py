"""Loads an image classifier from an ONNX file, swaps its head, and fine-tunes it on handwritten digits.

With no --model, PyTorch first exports ResNet-18 with its published weights.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import gputensor as gt

CLASSES, SIDE = 10, 32


def export_resnet(path, tensors):
    """Has PyTorch write ResNet-18, with an open batch and image size. `tensors` are NumPy's, under timm's names."""
    import torch
    from torch import nn

    def conv(inputs, outputs, taps, stride=1):
        return nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.conv1, self.bn1 = conv(inputs, outputs, 3, outputs // inputs), nn.BatchNorm2d(outputs)
            self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
            shrinking = [conv(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)] if outputs > inputs else []
            self.downsample = nn.Sequential(*shrinking)

        def forward(self, x):
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    width, network = len(tensors["conv1.weight"]), nn.Sequential()
    layers = {
        "conv1": conv(3, width, 7, 2),
        "bn1": nn.BatchNorm2d(width),
        "relu": nn.ReLU(),
        "pool": nn.MaxPool2d(3, 2, 1),
    }
    for stage, (inputs, outputs) in enumerate([(1, 1), (1, 2), (2, 4), (4, 8)], 1):
        layers[f"layer{stage}"] = nn.Sequential(Block(inputs * width, outputs * width), Block(*[outputs * width] * 2))
    layers |= {
        "mean": nn.AdaptiveAvgPool2d(1),
        "flat": nn.Flatten(),
        "fc": nn.Linear(8 * width, len(tensors["fc.bias"])),
    }
    for name, layer in layers.items():
        network.add_module(name, layer)
    network.load_state_dict({name: torch.tensor(each) for name, each in tensors.items()})
    names = {"input_names": ["images"], "output_names": ["logits"], "dynamic_shapes": [{0: "batch", 2: "h", 3: "w"}]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(2, 3, 64, 96),), path, verbose=False, **names)


def published_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def with_new_head(model, features=None):
    """By default it cuts at the last matrix that is computed before the output."""
    if features is None:
        computed = [name for name in model.names if name not in model.weights and name not in model.outputs]
        features = [name for name in computed if len(model.names[name].shape) == 2][-1]
    body = model.cut(outputs={"features": features})
    weight = gt.zeros((body.outputs["features"].shape[1], CLASSES), dtype=gt.float32)
    bias = gt.zeros(CLASSES, dtype=gt.float32)
    body.extend(lambda features: {"scores": features @ gt.named(weight, "head.weight") + gt.named(bias, "head.bias")})
    return body.cut(outputs="scores")


def digits():
    """Those of scikit-learn, shuffled and enlarged, as colour images."""
    from sklearn.datasets import load_digits

    data = load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    images = np.kron(data.images[order] / 4 - 2, np.ones((SIDE // 8, SIDE // 8)))[:, None].repeat(3, axis=1)
    return gt.asarray(images, dtype=gt.float32), gt.asarray(data.target[order])


def fine_tune(model, images, labels, steps, batch=32, rate=1e-4):
    """It changes the model's weights in place."""
    optimiser, rng = gt.optim.Adam(weights := model.weights, rate), gt.random.default_rng(0)

    def loss(weights, chosen):
        return gt.mean(gt.nn.cross_entropy(model.apply(weights, images[chosen])["scores"], labels[chosen]))

    @gt.jit
    def step():
        value, gradients = gt.value_and_grad(loss)(weights, rng.integers(len(labels), size=batch))
        optimiser.step(gradients)
        return value

    return [float(step()) for _ in range(steps)]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help=f"an ONNX file that takes images of (batch, 3, {SIDE}, {SIDE})")
    parser.add_argument("--features", help="the value that the new head reads (default: what the old one reads)")
    parser.add_argument("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    parser.add_argument("--steps", type=int, default=150, help="(default: %(default)s)")
    parser.add_argument("--output", type=Path, help="an ONNX file to write the tuned model to")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        with gt.Context(options.device), tempfile.TemporaryDirectory() as folder:
            if (path := options.model) is None:
                export_resnet(path := Path(folder, "resnet18.onnx"), published_weights())
            model, (images, labels) = with_new_head(gt.onnx.load(path), options.features), digits()
            losses = fine_tune(model, images[360:], labels[360:], options.steps)
            right = gt.argmax(model(images[:360])["scores"], axis=1) == labels[:360]
            print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}")
            print(f"It reads {int(right.sum())} of {len(right)} new digits correctly")
            if options.output:
                gt.onnx.save(options.output, model)
    except (OSError, KeyError, ValueError, gt.DeviceError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
