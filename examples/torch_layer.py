"""Trains a PyTorch model with a gputensor layer in it: a recurrence that fills its result a step at a time."""

import argparse

import torch

import gputensor as gt

LENGTH, WIDTH = 12, 8
DECAYS = (0.3, 0.85)  # of the two echoes in the data


@gt.interop.as_torch_function
def leaky_sum(x, logits):
    """A running sum along the time axis, in which each channel forgets at its own rate."""
    decay = gt.nn.sigmoid(logits)
    y = x.copy()
    for t in range(1, x.shape[1]):
        y[:, t] += decay * y[:, t - 1]
    return y


class LeakySum(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.linspace(-2, 0, channels))

    def forward(self, x):
        return leaky_sum(x, self.logits)


def batch(size, device):
    """Noise, and the difference of two echoes of it, which no model without a memory can predict."""
    x = torch.randn(size, LENGTH, 1, device=device)
    lags = torch.arange(LENGTH, device=device)[:, None] - torch.arange(LENGTH, device=device)
    return x, torch.tril(DECAYS[1] ** lags - DECAYS[0] ** lags) @ x


def train(steps, device):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, WIDTH), LeakySum(WIDTH), torch.nn.Linear(WIDTH, 1)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(steps):
        x, target = batch(64, device)
        loss = torch.nn.functional.mse_loss(model(x), target)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 50 == 0:
            print(f"step {step:3}: loss {loss.item():.2e}")
    return model


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="PyTorch's device")
    parser.add_argument("--steps", type=int, default=300, help="batches to train on (default: %(default)s)")
    options = parser.parse_args(arguments)

    model = train(options.steps, options.device)
    x, target = batch(1024, options.device)
    with torch.no_grad():
        explained = 1 - torch.nn.functional.mse_loss(model(x), target) / target.var()
        print(f"The model explains {explained:.2%} of the variance of new data, on {x.device}")
        print(f"Its slowest decay is {model[1].logits.sigmoid().max():.2f}; the data's is {DECAYS[1]}")


if __name__ == "__main__":
    main()
