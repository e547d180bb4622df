"""Trains a ReLU network on scikit-learn's handwritten digits, then hands its weights to PyTorch and JAX."""

import argparse
import importlib.util
import itertools
import os
import sys

import numpy as np
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from sklearn.datasets import load_digits

import gputensor as gt

SIZES = (64, 128, 10)  # pixels, hidden units, digits
BATCH, RATE, MOMENTUM = 128, 0.1, 0.9


def load(rng):
    """Images and labels to train on, and a quarter of them held out."""
    pixels, digits = load_digits(return_X_y=True)
    order = rng.permutation(len(digits))
    images, labels = gt.asarray(pixels[order] / 16, dtype=gt.float32), gt.asarray(digits[order])
    held = len(digits) // 4
    return (images[held:], labels[held:]), (images[:held], labels[:held])


def initial_layers(rng):
    return [
        {
            "weight": gt.asarray(rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)), dtype=gt.float32),
            "bias": gt.zeros(outputs, dtype=gt.float32),
        }
        for inputs, outputs in itertools.pairwise(SIZES)
    ]


def network(layers, x, relu=gt.relu):
    """A score for each digit. It runs on any library's arrays, given that library's relu."""
    *hidden, last = layers
    for layer in hidden:
        x = relu(x @ layer["weight"] + layer["bias"])
    return x @ last["weight"] + last["bias"]


def softmax_loss(layers, images, labels):
    scores = network(layers, images)
    scores = scores - gt.stop_gradient(gt.max(scores, axis=1, keepdims=True))  # so that exp cannot overflow
    right = gt.take_along_axis(scores, labels[:, None], axis=1)
    return gt.mean(gt.log(gt.sum(gt.exp(scores), axis=1, keepdims=True)) - right)


def train(layers, images, labels, steps, rng):
    """Gradient descent with momentum, in place. Yields each step's loss, which is still on the device."""
    velocities = [{name: gt.zeros_like(value) for name, value in layer.items()} for layer in layers]

    @gt.jit  # on a GPU, the whole step is then one launch of a CUDA graph
    def step(batch):
        loss, gradients = gt.value_and_grad(softmax_loss)(layers, images[batch], labels[batch])
        for layer, velocity, gradient in zip(layers, velocities, gradients):
            for name in layer:
                velocity[name][...] = MOMENTUM * velocity[name] + gradient[name]
                layer[name] -= RATE * velocity[name]
        return loss

    for _ in range(steps):
        yield step(rng.choice(len(labels), BATCH, replace=False))


def scores_from(send, relu, layers, images):
    """The network's scores as another library computes them. DLPack shares the tensors both ways."""
    theirs = [{name: send(value) for name, value in layer.items()} for layer in layers]
    return gt.from_dlpack(network(theirs, send(images), relu), device=images.device)


def copying_to_cpu(send):
    return lambda x: send(x.to_device("cpu"))


def scores_from_torch(layers, images):
    import torch

    shared = images.device == "cpu" or torch.cuda.is_available()
    send = gt.interop.to_torch if shared else copying_to_cpu(gt.interop.to_torch)
    return scores_from(send, torch.relu, layers, images)


def scores_from_jax(layers, images):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU's memory
    import jax

    shared = images.device == "cpu" or jax.default_backend() == "gpu"
    send = gt.interop.to_jax if shared else copying_to_cpu(gt.interop.to_jax)
    with jax.default_matmul_precision("float32"):  # on a GPU its default keeps only 10 bits
        return scores_from(send, jax.nn.relu, layers, images)


PEERS = [("PyTorch", "torch", scores_from_torch), ("JAX", "jax", scores_from_jax)]


def signatures(layers):
    """The network as graphs that take any number of images, and share the weights."""
    images = gt.TensorSpec((None, SIZES[0]), gt.float32)
    return {
        "logits": gt.trace(lambda images: network(layers, images), images),
        "predict": gt.trace(lambda images: gt.argmax(network(layers, images), axis=1), images),
    }


def run(steps, path, peers):
    """Returns whether every installed peer predicts the same digits."""
    rng = np.random.default_rng(0)
    training, (images, labels) = load(rng)
    layers = initial_layers(rng)

    columns = [*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[loss]}")]
    with Progress(*columns) as progress:
        task = progress.add_task(f"Training on {images.device}", total=steps, loss="")
        for step, loss in enumerate(train(layers, *training, steps, rng), 1):
            progress.advance(task)
            if step % 20 == 0 or step == steps:  # reading a value waits for the GPU
                progress.update(task, loss=f"loss {float(loss):.4f}")

    predicted = gt.argmax(network(layers, images), axis=1)
    print(f"Accuracy: {int(gt.sum(predicted == labels)) / len(labels):.1%} on {len(labels)} held-out images")

    if path:
        gt.save(path, signatures(layers))
        print(f"Saved to {path}; see it with: gputensor show {path}")

    agreed = True
    for title, module, scores in peers:
        if importlib.util.find_spec(module) is None:
            print(f"{title} is not installed; if it were, it would get the weights by DLPack")
            continue
        same = int(gt.sum(gt.argmax(scores(layers, images), axis=1) == predicted))
        print(f"{title}, given the weights by DLPack, predicts the same digit for {same} of {len(labels)}")
        agreed &= same == len(labels)
    return agreed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    parser.add_argument("--steps", type=int, default=600, help=f"batches of {BATCH} images (default: %(default)s)")
    parser.add_argument("--save", metavar="FILE", help='write the model there, with "logits" and "predict" signatures')
    parser.add_argument("--no-peers", action="store_true", help="do not hand the weights to PyTorch and JAX")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        context = gt.Context(options.device)
    except (ValueError, gt.DeviceError) as error:
        parser.error(str(error))
    with context:
        return 0 if run(options.steps, options.save, [] if options.no_peers else PEERS) else 1


if __name__ == "__main__":
    sys.exit(main())
