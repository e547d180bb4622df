"""A step of training with Adam, as each library with automatic gradients would best write it."""

import numpy as np

import gputensor as gt

from .kernels import RATE, adam_update, adam_update_all


def _ours(library, loss_of, params):
    optimiser, both = gt.optim.Adam(params, RATE), gt.value_and_grad(loss_of)

    def step(x, labels):
        loss, grads = both(params, x, labels)
        optimiser.step(grads)
        return loss

    return library.compile(step)


def _torch(library, loss_of, params):
    torch = library.xp
    optimiser = torch.optim.Adam([each.requires_grad_() for each in params], RATE, fused=True)

    def step(x, labels):
        loss = loss_of(params, x, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _torch_compiled(library, loss_of, params):
    """One graph for the whole step, which `backward` and `torch.optim` would split in three."""
    torch, both = library.xp, library.xp.func.grad_and_value(loss_of)
    means, squares = ([library.from_host(np.zeros(each.shape, np.float32)) for each in params] for _ in range(2))
    count = library.from_host(np.zeros((), np.float32))

    def step(x, labels):
        grads, loss = both(params, x, labels)
        adam_update_all(torch, params, means, squares, grads, count.add_(1))
        return loss

    return library.compile(step, fullgraph=True)


def _jax(library, loss_of, params):
    import jax

    xp, both = library.xp, jax.value_and_grad(loss_of)

    def pure(state, count, x, labels):
        loss, grads = both([each[0] for each in state], x, labels)
        return loss, [adam_update(xp, *each, g, count) for each, g in zip(state, grads)], count + 1

    compiled = library.compile(pure, donate_argnums=(0, 1))
    carried = [[(each, xp.zeros_like(each), xp.zeros_like(each)) for each in params], library.from_host(np.float32(1))]

    def step(x, labels):
        loss, *carried[:] = compiled(*carried, x, labels)
        return loss

    return step


def adam_step(library, loss_of, params):
    """A function of a batch, which updates the parameters and returns `loss_of(params, x, labels)` from before."""
    forms = {"gputensor": _ours, "torch": _torch if library.name == "torch" else _torch_compiled, "jax": _jax}
    return forms[library.package](library, loss_of, list(params))
