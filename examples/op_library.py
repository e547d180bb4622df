"""An op library: `gputensor.ops.load_library("examples/op_library.py")` registers these, and so does importing it."""

import numpy as np

import gputensor as gt

# An expression of existing ops. It is one kernel, fuses with its neighbours, and gets its gradient for free.
mish = gt.ops.elementwise("mish", lambda x: x * gt.tanh(gt.nn.softplus(x)), doc="x * tanh(softplus(x)).")

# A thread takes one sequence, and a warp neighbouring ones, so that its loads fall together.
SOURCE = """
extern "C" __global__ void recur(const T *factors, const T *x, T *y, long long steps, long long threads,
                                 bool backward) {
    const long long sequence = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (sequence >= threads) return;
    T state = 0;
    for (long long turn = 0; turn < steps; ++turn) {
        const long long place = (backward ? steps - 1 - turn : turn) * threads + sequence;
        y[place] = state = factors[place] * state + x[place];
    }
}
"""


def _on_host(factors, x, *, backward=False):
    """y[t] = factors[t] * y[t - 1] + x[t] along the first axis, starting from 0; or `backward`, from y[t + 1]."""
    y, state = np.empty_like(x), 0
    for t in range(len(x))[:: -1 if backward else 1]:
        y[t] = state = factors[t] * state + x[t]
    return y


def _shape(factors, x, *, backward):
    if factors != x or len(x.shape) != 2:
        raise ValueError(f"recurrence: expected two matrices of one shape and dtype, got {factors} and {x}")
    return x.shape


def _delayed(x, backward):
    """Each row in the place of the one that follows it in time."""
    zeros = gt.zeros_like(x[:1])
    return gt.concat([x[1:], zeros] if backward else [zeros, x[:-1]])


def _gradient(g, factors, x, *, backward):
    # The cotangents obey the same recurrence the other way, so gradients of any order run the same kernel.
    slope = recurrence(_delayed(factors, not backward), g, backward=not backward)
    return slope * _delayed(recurrence(factors, x, backward=backward), backward), slope


recurrence = gt.ops.define(
    "recurrence",
    numpy=_on_host,
    shape=_shape,
    cuda=SOURCE,
    launch=lambda factors, x, backward: {"steps": x.shape[0], "threads": x.shape[1]},
    gradient=_gradient,
)
