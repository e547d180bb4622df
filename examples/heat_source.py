"""Finds where a plate was heated, from a few thermometers, by differentiating the solver as it is written."""

import argparse

import gputensor as gt
import gputensor.numpy as np

SPOTS = [(0.3, 0.35, 1.0), (0.68, 0.62, 0.7)]  # x, y and strength
THERMOMETERS = 12  # along a side
NOISE = 0.005  # of the highest reading


def simulate(source, steps):
    """The temperature after some explicit steps of the heat equation, with the edges held at zero."""
    u = np.zeros_like(source)
    inside = u[1:-1, 1:-1]
    for _ in range(steps):
        inside += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inside)
        inside += source[1:-1, 1:-1] / steps
    return u


def thermometers(u):
    spacing = len(u) // THERMOMETERS
    return u[spacing // 2 :: spacing, spacing // 2 :: spacing]


def hidden_source(size):
    x, y = np.meshgrid(np.linspace(0, 1, size), np.linspace(0, 1, size))
    return sum(strength * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.012) for a, b, strength in SPOTS)


def recover(readings, size, steps, iterations):
    @gt.value_and_grad
    def misfit(source):
        # Many sources fit so few readings, so a rough one costs a little more.
        roughness = np.sum(np.diff(source, axis=0) ** 2) + np.sum(np.diff(source, axis=1) ** 2)
        return np.sum((thermometers(simulate(source, steps)) - readings) ** 2) + 2e-4 * roughness

    source = np.zeros((size, size))
    optimiser = gt.optim.SGD(source, lr=0.4 * source.size / readings.size, momentum=0.9)
    for iteration in range(iterations):
        loss, slope = misfit(source)
        optimiser.step(slope)
        source[source < 0] = 0  # it only heats
        if iteration % 25 == 0:
            print(f"iteration {iteration:3}: misfit {loss:.2e}")
    return source


def draw(truth, temperature, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = {"Hidden source": truth, "Temperature and thermometers": temperature, "Recovered source": found}
    axes = figure.subplots(1, 3)
    for panel, (title, field) in zip(axes, panels.items()):
        image = panel.imshow(field.numpy(), origin="lower", cmap="inferno", vmin=0, vmax=1)
        panel.set_title(title, fontsize=11)
        panel.set_axis_off()
    rows, columns = (thermometers(each).numpy() for each in np.indices(truth.shape))
    axes[1].scatter(columns, rows, s=3, color="white")
    figure.colorbar(image, ax=axes, shrink=0.9)
    figure.savefig(path, dpi=100)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=48, help="cells along a side (default: %(default)s)")
    parser.add_argument("--iterations", type=int, default=100, help="of gradient descent (default: %(default)s)")
    parser.add_argument("--picture", metavar="FILE", help="draw the result in this file, with matplotlib")
    options = parser.parse_args(arguments)
    if options.size < 2 * THERMOMETERS:
        parser.error(f"--size must be at least {2 * THERMOMETERS}")

    steps = options.size**2 // 32  # so that the heat spreads as far on any grid
    truth = hidden_source(options.size)
    temperature = simulate(truth, steps)
    readings = thermometers(temperature)
    readings = readings + NOISE * readings.max() * np.random.default_rng(0).standard_normal(readings.shape)

    found = recover(readings, options.size, steps, options.iterations)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"Recovered {found.size} cells from {readings.size} readings on {found.device}, with an error of {error:.1%}")
    if options.picture:
        draw(truth, temperature, found, options.picture)


if __name__ == "__main__":
    main()
