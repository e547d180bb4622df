"""Trains the digits network on several devices at once. Only the list of devices differs from run to run.

python examples/data_parallel.py cpu cpu          two threads
python examples/data_parallel.py cuda:0 cuda:1    two GPUs
python examples/data_parallel.py --workers 2      two worker processes
"""

import argparse
import contextlib

import numpy as np
from sklearn.datasets import load_digits

import gputensor as gt

BATCH = 127  # which no number of devices divides, to show that it need not


def network(layers, x):
    (first, first_bias), (last, last_bias) = layers
    return gt.relu(x @ first + first_bias) @ last + last_bias


def train(devices, steps):
    """Yields each step's loss."""
    device, rng = gt.parallel.ParallelDevice(devices), np.random.default_rng(0)
    pixels, digits = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32)
    layers = [(rng.normal(0, (2 / rows) ** 0.5, (rows, n)), np.zeros(n)) for rows, n in ((64, 128), (128, 10))]
    layers = gt.tree.map(lambda host: gt.asarray(host, dtype=gt.float32, device=device), layers)  # a copy on each
    optimiser = gt.optim.SGD(layers, 0.1, momentum=0.9)

    def share_of_loss(layers, images, labels):
        return gt.sum(gt.nn.cross_entropy(network(layers, images), labels)) / BATCH

    @gt.jit
    def step(images, labels):
        loss, gradients = gt.parallel.all_reduce(gt.value_and_grad(share_of_loss)(layers, images, labels))
        optimiser.step(gradients)
        return loss

    for _ in range(steps):
        batch = rng.choice(len(digits), BATCH, replace=False)
        loss = step(device.shard(images[batch]), device.shard(digits[batch]))
        yield float(device.unpack(loss)[0])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("devices", nargs="*", default=["cpu", "cpu"], metavar="DEVICE")
    parser.add_argument("--workers", type=int, help="start so many worker processes, and use their devices")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args(arguments)
    with gt.cluster.local(options.workers) if options.workers else contextlib.nullcontext() as cluster:
        for step, loss in enumerate(train(cluster.devices() if cluster else options.devices, options.steps), 1):
            if step % 20 == 0 or step == options.steps:
                print(f"step {step}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
