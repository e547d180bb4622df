"""Whole programs in everyday NumPy, which must give the same answers with either import."""

import numpy
import pytest

import gputensor as gt
import gputensor.numpy


def heat(np):
    y, x = np.mgrid[-1:1:9j, -1:1:9j]
    u = np.exp(-4 * (x**2 + y**2))
    u[0], u[:, -1] = 0, 1
    new, history = np.empty_like(u), []
    for _ in range(5):
        new[:] = u
        new[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u, new = new, u
        history.append(np.abs(u - new).max())
    return u, np.array(history), np.unravel_index(np.argmax(u[:, :-2]), (9, 7))[0]


def k_means(np):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(centre, 0.3, (10, 2)) for centre in ([0, 0], [2, 2], [0, 3])])
    centres = points[rng.choice(len(points), 3, replace=False)]
    for _ in range(10):
        labels = np.linalg.norm(points[:, np.newaxis] - centres, axis=2).argmin(axis=1)
        moved = np.array([points[labels == k].mean(0) if np.any(labels == k) else centres[k] for k in range(3)])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels, np.bincount(labels)


def n_body(np):
    np.random.seed(1)
    position, velocity, mass = np.random.randn(6, 3), np.random.randn(6, 3), np.ones((6, 1)) / 6
    velocity -= np.mean(mass * velocity, 0) / np.mean(mass)
    for _ in range(3):
        gaps = position[None] - position[:, None]
        squared = np.einsum("ijk,ijk->ij", gaps, gaps)
        np.fill_diagonal(squared, np.inf)
        velocity += 0.01 * np.hstack([(gaps[..., k] * squared**-1.5) @ mass for k in range(3)])
        position += 0.01 * velocity
    return position, np.sum(np.triu(-(mass * mass.T) / np.sqrt(squared), 1)), np.cross(position, velocity).sum(0)


def mandelbrot(np):
    y, x = np.ogrid[-1.2:1.2:8j, -2:0.8:10j]
    c = x + y * 1j
    z, escaped = np.zeros(c.shape, np.complex128), np.full(c.shape, 9, dtype=int)
    for step in range(9):
        alive = np.less(abs(z), 2)
        z[alive] = z[alive] ** 2 + c[alive]
        escaped[alive & (abs(z) >= 2)] = step
    return (escaped,)


def life(np):
    board = np.zeros((6, 6), dtype=bool)
    board[[0, 1, 2, 2, 2], [1, 2, 0, 1, 2]] = True
    for _ in range(4):
        count = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
        board = (count == 3) | (board & (count == 2))
    return board, np.argwhere(board)


def elimination(np):
    a = np.c_[np.array([[2, 1, -1], [-3, -1, 2], [-2, 1, 2]], dtype=np.float64), [8, -11, -3]]
    for k in range(len(a)):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if not np.isclose(a[pivot, k], 0):
            a[[k, pivot]] = a[[pivot, k]]
        a[k] /= a[k, k]
        others = np.delete(np.arange(3), k)
        a[others] -= np.outer(a[others, k], a[k])
    return (a[:, -1].round(9),)


def classifier(np):
    rng = np.random.RandomState(2)
    x, labels, weights = rng.randn(12, 4), rng.randint(3, size=12), np.zeros((4, 3))
    for _ in range(3):
        scores = np.maximum(0, x).dot(weights)
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances /= np.sum(chances, axis=1, keepdims=True)
        loss = -np.log(chances[range(12), labels]).mean()
        weights -= 0.1 * x.T.dot(chances - np.eye(3)[labels])
    confusion = np.zeros((3, 3), int)
    np.add.at(confusion, (labels, scores.argmax(1)), 1)
    return weights, loss, confusion


@pytest.mark.parametrize("program", [heat, k_means, n_body, mandelbrot, life, elimination, classifier])
def test_the_import_is_the_only_change(program, device):
    for actual, expected in zip(program(gputensor.numpy), program(numpy), strict=True):
        assert isinstance(actual, gt.Tensor) and actual.device is device
        numpy.testing.assert_allclose(actual.numpy(), expected, 1e-11, 1e-13, strict=True)
