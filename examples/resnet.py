"""ResNet-18 with its published weights: classifies two photographs, and is fine-tuned to tell their quarters apart.

With --checkpoint it saves the run when it stops, and a later process goes on from there bit for bit.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open

import gputensor as gt

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's red, green and blue
BLOCKS = [(f"layer{stage}.{block}", 2 if stage > 1 and not block else 1) for stage in (1, 2, 3, 4) for block in (0, 1)]
STATISTICS = ("running_mean", "running_var")
TILES = 2  # along each side of a photograph. Each is a class


def shapes(width=64, classes=1000):
    """Every tensor's shape, under its name in the published file."""
    convolutions, channels = [("conv1", "bn1", (width, 3, 7, 7))], width
    for name, stride in BLOCKS:
        inputs, channels = channels, channels * stride
        convolutions.append((f"{name}.conv1", f"{name}.bn1", (channels, inputs, 3, 3)))
        convolutions.append((f"{name}.conv2", f"{name}.bn2", (channels, channels, 3, 3)))
        if stride > 1:
            convolutions.append((f"{name}.downsample.0", f"{name}.downsample.1", (channels, inputs, 1, 1)))
    found = {"fc.weight": (classes, channels), "fc.bias": (classes,)}
    for conv, norm, shape in convolutions:
        found |= {f"{conv}.weight": shape} | {f"{norm}.{each}": shape[:1] for each in ("weight", "bias", *STATISTICS)}
    return found


def split(tensors):
    """The weights, which gradients change, and the running statistics, which `batch_norm` does."""
    statistics = {name: each for name, each in tensors.items() if name.endswith(STATISTICS)}
    return {name: each for name, each in tensors.items() if name not in statistics}, statistics


def load(model):
    """The weights and statistics as float32 on the default device. They are downloaded unless `model` is a folder."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=["model.safetensors"]))
    with safe_open(folder / "model.safetensors", "numpy") as file:
        if other := {name for name in set(file.keys()) ^ set(shapes()) if not name.endswith("num_batches_tracked")}:
            raise ValueError(f"{model} is not a ResNet-18: only one of them has {min(other)}")
        return split({name: gt.asarray(file.get_tensor(name), dtype=gt.float32, copy=True) for name in shapes()})


def logits(weights, statistics, images, training=False):
    """A score for each class, for normalised images of shape (batch, 3, height, width)."""

    def layer(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        x = gt.nn.conv(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        mean, variance = statistics[f"{norm}.running_mean"], statistics[f"{norm}.running_var"]
        return gt.nn.batch_norm(x, mean, variance, weights[f"{norm}.weight"], weights[f"{norm}.bias"], training)

    x = gt.nn.max_pool(gt.relu(layer(images, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for name, stride in BLOCKS:
        shortcut = x if stride == 1 else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = gt.relu(layer(x, f"{name}.conv1", f"{name}.bn1", stride))
        x = gt.relu(layer(x, f"{name}.conv2", f"{name}.bn2") + shortcut)
    return gt.mean(x, axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def loss(weights, statistics, images, labels):
    """It also moves the statistics toward those of these images."""
    return gt.mean(gt.nn.cross_entropy(logits(weights, statistics, images, training=True), labels))


def photographs():
    """The two that come with scikit-learn, a temple and a flower, normalised as the published weights expect."""
    from sklearn.datasets import load_sample_images

    pixels = (np.stack(load_sample_images().images) / 255 - MEAN) / DEVIATION
    return gt.asarray(pixels.transpose(0, 3, 1, 2), dtype=gt.float32, copy=True)


def tiles(photos):
    height, width = (size // TILES for size in photos.shape[2:])
    corners = itertools.product(range(len(photos)), range(0, TILES * height, height), range(0, TILES * width, width))
    return gt.stack([photos[n, :, top : top + height, left : left + width] for n, top, left in corners])


def crops(sources, rng, count, size):
    """Squares from random places of random sources, and the number of each one's source."""
    labels = rng.integers(len(sources), size=count)
    rows, columns = (rng.integers(side - size + 1, size=(count, 1)) + gt.arange(size) for side in sources.shape[2:])
    squares = sources[labels[:, None, None], :, rows[:, :, None], columns[:, None, :]]
    return squares.transpose(0, 3, 1, 2), labels


class Run:
    """Fine-tuning with a new last layer. It saves all that a step reads and changes."""

    def __init__(self, weights, statistics, classes, rate):
        features = weights["fc.weight"].shape[1]
        head = {"fc.weight": (classes, features), "fc.bias": (classes,)}
        self.weights = weights | {name: gt.zeros(shape, dtype=gt.float32) for name, shape in head.items()}
        self.statistics, self.steps = statistics, 0
        self.optimiser, self.rng = gt.optim.SGD(self.weights, rate, momentum=0.9), gt.random.default_rng(0)

    @gt.jit
    def step(self, images, labels):
        value, gradients = gt.value_and_grad(loss)(self.weights, self.statistics, images, labels)
        self.optimiser.step(gradients)
        return value

    def save(self, path):
        model = self.weights | self.statistics
        gt.save(path, {"model": model, "optimiser": self.optimiser.state, "rng": self.rng.state, "steps": self.steps})

    def restore(self, path):
        saved, model = gt.load(path), self.weights | self.statistics
        if not isinstance(saved, dict) or set(saved) != {"model", "optimiser", "rng", "steps"}:
            raise ValueError(f"{path} is not a checkpoint of this example")
        self.optimiser.state, self.rng.state, self.steps = saved["optimiser"], saved["rng"], saved["steps"]
        for name, tensor in model.items():
            tensor[...] = saved["model"][name].to_device(tensor.device)


def classify(weights, statistics, photos):
    top, left = ((side - min(photos.shape[2:])) // 2 for side in photos.shape[2:])
    squares = photos[..., top : photos.shape[2] - top, left : photos.shape[3] - left]
    for number, chances in enumerate(gt.nn.softmax(logits(weights, statistics, gt.nn.avg_pool(squares, 2)))):
        print(f"Photograph {number} is ImageNet's class {int(gt.argmax(chances))}, at {float(gt.max(chances)):.0%}")


def fine_tune(weights, statistics, sources, options):
    if options.size > min(sources.shape[2:]):
        raise ValueError(f"--size must be at most {min(sources.shape[2:])}")
    run = Run(weights, statistics, len(sources), options.rate)
    if options.checkpoint and options.checkpoint.exists():
        run.restore(options.checkpoint)
    for _ in range(options.steps):
        value = run.step(*crops(sources, run.rng, options.batch, options.size))
        run.steps += 1
        print(f"Loss before step {run.steps}: {float(value):.6f}")
    if options.checkpoint:
        run.save(options.checkpoint)
    images, labels = crops(sources, gt.random.default_rng(1), 4 * options.batch, options.size)
    right = gt.sum(gt.argmax(logits(run.weights, run.statistics, images), axis=1) == labels)
    print(f"It places {int(right)} of {len(labels)} new crops in the right quarter")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a folder, or a name (default: %(default)s)")
    parser.add_argument("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    parser.add_argument("--steps", type=int, default=20, help="to take now; 0 for none (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=16, help="images in a step (default: %(default)s)")
    parser.add_argument("--size", type=int, default=96, help="of their sides, in pixels (default: %(default)s)")
    parser.add_argument("--rate", type=float, default=0.01, help="of learning, in a new run (default: %(default)s)")
    parser.add_argument("--checkpoint", type=Path, help="a file to go on from if it exists, and to save the run to")
    options = parser.parse_args(arguments)
    if options.steps < 0 or options.batch < 2 or options.size < 1:
        parser.error("--steps must be at least 0, --batch at least 2, and --size at least 1")
    try:
        with gt.Context(options.device):
            weights, statistics = load(options.model)
            photos = photographs()
            classify(weights, statistics, photos)
            fine_tune(weights, statistics, tiles(photos), options)
    except (OSError, ValueError, SafetensorError, gt.DeviceError) as error:
        parser.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
