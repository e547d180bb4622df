"""Convolutions in the shapes that image models have: alone, and with the gradients for both operands."""

import itertools

import numpy as np

import gputensor as gt

from ..goals import Goal
from ..libraries import COMPILERS, OURS
from ..workload import Workload, normal

BATCH = 16
# Channels, outputs, the image's side, the window's, the stride and the groups.
LAYERS = {
    "7x7 stride 2": (3, 64, 224, 7, 2, 1),
    "3x3 64 channels": (64, 64, 56, 3, 1, 1),
    "3x3 stride 2": (128, 256, 28, 3, 2, 1),
    "3x3 512 channels": (512, 512, 7, 3, 1, 1),
    "1x1": (256, 64, 56, 1, 1, 1),
    "depthwise": (144, 144, 56, 3, 1, 144),
}


def conv(library):
    """The library's own, padded by half of the window."""
    if library.package == "jax":
        from jax import lax

        return lambda x, w, stride, groups=1: lax.conv_general_dilated(
            x, w, (stride, stride), [(w.shape[-1] // 2,) * 2] * 2, feature_group_count=groups
        )
    own = gt.nn.conv if library.package == OURS else library.xp.nn.functional.conv2d
    return lambda x, w, stride, groups=1: own(x, w, stride=stride, padding=w.shape[-1] // 2, groups=groups)


def _reference(x, weight, slope, stride, groups):
    """The result and both gradients, a tap at a time."""
    half, side = weight.shape[-1] // 2, slope.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), (half, half), (half, half)])
    xs, gs = (each.reshape(len(x), groups, -1, *each.shape[2:]) for each in (padded, slope))
    ws = weight.reshape(groups, -1, *weight.shape[1:])
    y, for_x, for_weight = map(np.zeros_like, (gs, xs, ws))
    for tap in itertools.product(*map(range, weight.shape[2:])):
        read = (..., *(slice(each, each + side * stride, stride) for each in tap))
        y += np.einsum("ngcij,goc->ngoij", xs[read], ws[..., *tap], optimize=True)
        for_x[read] += np.einsum("ngoij,goc->ngcij", gs, ws[..., *tap], optimize=True)
        for_weight[..., *tap] = np.einsum("ngcij,ngoij->goc", xs[read], gs, optimize=True)
    inside = slice(half, half + x.shape[-1])
    return y.reshape(slope.shape), for_x.reshape(padded.shape)[..., inside, inside], for_weight.reshape(weight.shape)


def _workload(name, layer, with_gradients):
    channels, outputs, side, window, stride, groups = layer

    def inputs(shrink):
        batch, size = (BATCH, side) if shrink == 1 else (2, 5)
        shapes = (batch, channels, size, size), (outputs, channels // groups, window, window)
        return list(itertools.starmap(normal, enumerate([*shapes, (batch, outputs, *[-(-size // stride)] * 2)])))

    def program(library):
        if library.name == "numpy":
            return lambda *given: _reference(*given, stride, groups)[: 3 if with_gradients else 1]
        apply = conv(library)
        if not with_gradients:
            return library.compile(lambda x, weight, _: [apply(x, weight, stride, groups)])
        if library.package == "jax":
            from jax import vjp
        else:
            vjp = gt.vjp if library.package == OURS else library.xp.func.vjp

        def all_three(x, weight, slope):
            y, pullback = vjp(lambda x, weight: apply(x, weight, stride, groups), x, weight)
            return y, *pullback(slope)

        return library.compile(all_three)

    name = f"convolution {name}{' with gradients' * with_gradients}"
    return Workload(name, program, inputs, 1e-4, (Goal(1),), ("torch", *COMPILERS), cancels=True)


WORKLOADS = [_workload(*each, with_gradients) for each in LAYERS.items() for with_gradients in (False, True)]
