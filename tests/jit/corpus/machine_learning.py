"""Models, training loops and inference."""

import contextlib
import logging
import math
import pathlib
import tempfile
from dataclasses import dataclass

import numpy

import gputensor as gt
import gputensor.numpy as np

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)


def regression_data():
    x = np.random.default_rng(0).normal(size=(8, 3))
    return x, x @ np.array([1.0, -2.0, 0.5]) + 0.3


def squared_error(params, x, y):
    return np.mean((x @ params["w"] + params["b"] - y) ** 2)


def fresh_params():
    return {"w": np.zeros(3), "b": np.zeros(())}


class Module:
    training = True

    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    def parameters(self):
        for value in vars(self).values():
            if isinstance(value, gt.Tensor):
                yield value
            elif isinstance(value, list):
                for child in value:
                    yield from child.parameters()


class Linear(Module):
    def __init__(self, inputs, outputs, rng):
        self.w = rng.standard_normal((inputs, outputs), dtype=np.float32) / math.sqrt(inputs)
        self.b = np.zeros(outputs, np.float32)

    def forward(self, x):
        return x @ self.w + self.b


class Perceptron(Module):
    def __init__(self, *layers):
        self.layers = list(layers)

    def forward(self, x):
        *hidden, last = self.layers
        for layer in hidden:
            x = np.tanh(layer(x))
        return last(x)


def gradient_descent_on_a_dict(jit):
    params, losses, (x, y) = fresh_params(), [], regression_data()

    @jit
    def step(lr):
        loss, grads = gt.value_and_grad(squared_error)(params, x, y)
        for name, grad in grads.items():
            params[name] = params[name] - lr * grad
        losses.append(float(loss))

    for epoch in range(5):
        step(0.2 / (1 + epoch))
    return params, losses


def warm_up_schedule(jit):
    params = fresh_params()
    optimiser = gt.optim.Adam(params, lr=0.0)

    @jit
    def step(x, y):
        optimiser.step(gt.grad(squared_error)(params, x, y))

    for i in range(5):
        optimiser.lr = 0.1 * np.minimum(1, i / 2)
        step(*regression_data())
    return params


def decay_inside_the_step(jit):
    params = fresh_params()
    optimiser = gt.optim.SGD(params, 0.2, momentum=0.9)

    @jit
    def step(x, y):
        grads = gt.grad(squared_error)(params, x, y)
        norm = np.sqrt(sum(np.sum(g**2) for g in grads.values()))
        if norm > 3.0:
            grads = {name: g * 3.0 / norm for name, g in grads.items()}
        optimiser.step(grads)
        optimiser.lr *= 0.5
        return norm

    return [step(*regression_data()) for _ in range(5)], params, optimiser.lr


def hand_written_adam(jit):
    class Adam:
        def __init__(self, params):
            self.params, self.t = params, 0
            self.m, self.v = (gt.tree.map(np.zeros_like, params) for _ in range(2))

        @jit
        def update(self, x, y, lr=0.1, b1=0.9, b2=0.999):
            self.t += 1
            for name, g in gt.grad(squared_error)(self.params, x, y).items():
                self.m[name] = b1 * self.m[name] + (1 - b1) * g
                self.v[name] = b2 * self.v[name] + (1 - b2) * g * g
                m, v = self.m[name] / (1 - b1**self.t), self.v[name] / (1 - b2**self.t)
                self.params[name] -= lr * m / (np.sqrt(v) + 1e-8)

    adam = Adam(fresh_params())
    for _ in range(10):
        adam.update(*regression_data())
    return adam


def classifier_from_modules(jit):
    rng = np.random.default_rng(1)
    model = Perceptron(Linear(3, 4, rng), Linear(4, 2, rng))
    x, labels = rng.standard_normal((6, 3), dtype=np.float32), rng.integers(0, 2, 6)

    @jit
    def step(x, labels):
        params = list(model.parameters())
        with gt.GradientTape() as tape:
            tape.watch(params)
            loss = gt.nn.cross_entropy(model(x), labels).mean()
        for param, grad in zip(params, tape.gradient(loss, params)):
            param -= 0.1 * grad
        return loss

    return [step(x, labels) for _ in range(3)], model


def network_surgery(jit):
    rng = np.random.default_rng(2)
    model, x = Perceptron(Linear(2, 2, rng)), np.ones((3, 2), np.float32)
    predict = jit(model.forward)
    outputs = [predict(x)]
    model.layers[0].w = model.layers[0].w - 0.5
    outputs.append(predict(x))
    model.layers.append(Linear(2, 1, rng))
    return outputs, predict(x)


def batch_norm_and_dropout(jit):
    class Block(Module):
        def __init__(self):
            self.mean, self.var, self.batches, self.rng = np.zeros(3), np.ones(3), 0, gt.random.default_rng(0)

        @jit
        def forward(self, x, rate=0.25):
            if not self.training:
                return (x - self.mean) / np.sqrt(self.var + 1e-5)
            mean, var = x.mean(0), x.var(0)
            self.mean = 0.9 * self.mean + 0.1 * mean
            self.var = 0.9 * self.var + 0.1 * var
            self.batches += 1
            return (x - mean) / np.sqrt(var + 1e-5) * (self.rng.random(x.shape) > rate) / (1 - rate)

    @contextlib.contextmanager
    def evaluating(module):
        module.training = False
        try:
            yield module
        finally:
            module.training = True

    block, (x, _), outputs = Block(), regression_data(), []
    for shift in range(3):
        outputs.append(block(x + shift))
        with evaluating(block):
            outputs.append(block(x))
    return outputs, block.mean, block.var, block.batches


def restored_checkpoint(jit):
    params, (x, y) = fresh_params(), regression_data()
    evaluate = jit(lambda: squared_error(params, x, y))
    before = evaluate()
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "best.gt")
        gt.save(path, {"w": np.array([1.0, -2.0, 0.4]), "b": np.array(0.3)})
        params.update(gt.load(path))
        return before, evaluate()


def attention_with_a_cache(jit):
    @dataclass
    class Cache:
        keys: np.ndarray
        values: np.ndarray
        length: int = 0

    weights = np.random.default_rng(3).normal(size=(3, 4, 4))

    @jit
    def decode(x, cache):
        q, k, v = (x @ w for w in weights)
        cache.keys[cache.length], cache.values[cache.length] = k, v
        cache.length += 1
        scores = cache.keys[: cache.length] @ q / math.sqrt(q.shape[-1])
        return gt.nn.layer_norm(x + gt.nn.softmax(scores) @ cache.values[: cache.length])

    cache, x = Cache(np.zeros((5, 4)), np.zeros((5, 4))), np.arange(4.0)
    for _ in range(5):
        x = decode(x, cache)
    return x, cache


def self_or_cross_attention(jit):
    @jit
    def attend(q, k, mask=None):
        scores = q @ k.T
        if q is k:
            scores = scores + np.triu(np.full(scores.shape, -np.inf), 1)
        if mask is not None:
            scores[:, ~mask] = -1e9
        return gt.nn.softmax(scores) @ k

    x = np.arange(6.0).reshape(3, 2) / 5
    return attend(x, x), attend(x, x.copy()), attend(x, x[:]), attend(x, x, np.array([True, False, True]))


def recurrent_network(jit):
    def loss(w, sequence):
        h = np.zeros(3)
        for x in sequence:
            h = np.tanh(w @ h + x)
            if np.linalg.norm(h) > 1.2:
                h = h / 2
        return np.sum(h**2)

    step = jit(gt.value_and_grad(loss))
    x, _ = regression_data()
    return [step(0.5 * np.eye(3), sequence) for sequence in (x[:4], x[4:], 0.1 * x[:4])]


def early_stopping(jit):
    class Trainer:
        def __init__(self):
            self.params, self.best, self.best_params, self.bad_epochs = fresh_params(), math.inf, None, 0

        @jit
        def epoch(self, number, x, y, lr):
            loss, grads = gt.value_and_grad(squared_error)(self.params, x, y)
            if number % 2 == 0:
                log.info(f"epoch {number:02d}: loss {loss:.3f}")
            if loss < self.best:
                self.best, self.bad_epochs = loss, 0
                self.best_params = {name: p.copy() for name, p in self.params.items()}
            else:
                self.bad_epochs += 1
            self.params = gt.tree.map(lambda p, g: p - lr * g, self.params, grads)
            return self.bad_epochs >= 2

    trainer = Trainer()
    for number in range(10):
        if trainer.epoch(number, *regression_data(), 0.1 if number < 2 else 3.0):
            break
    return trainer, number


def minibatches_from_an_iterator(jit):
    x, y = regression_data()
    params, rng = fresh_params(), numpy.random.default_rng(4)

    def loader():
        while True:
            for rows in rng.permutation(len(x)).reshape(2, -1):
                yield x[rows], y[rows]

    batches = loader()

    @jit
    def step():
        inputs, targets = next(batches)
        noisy = inputs + 0.01 * numpy.random.randn(*inputs.shape)
        for name, grad in gt.grad(squared_error)(params, noisy, targets).items():
            params[name] -= 0.1 * grad

    numpy.random.seed(0)
    for _ in range(5):
        step()
    return params, next(batches)


def k_means(jit):
    @jit
    def update(points, centres):
        labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        for j in range(len(centres)):
            if (labels == j).any():
                centres[j] = points[labels == j].mean(axis=0)
        return labels

    points, _ = regression_data()
    centres = np.concatenate([points[:2], np.full((1, 3), 50.0)])
    return [update(points, centres) for _ in range(3)], centres


def q_learning(jit):
    q = np.zeros((4, 2))

    @jit
    def learn(state, action, reward, following, done):
        target = reward if done else reward + 0.9 * q[following].max()
        q[state, action] += 0.5 * (target - q[state, action])
        return int(q[following].argmax())

    action, actions = 1, []
    for t in range(10):
        action = learn(t % 4, action, math.cos(t), (t + 1) % 4, t % 4 == 3)
        actions.append(action)
    return q, actions


def activation_from_torch(jit):
    import torch

    softsign = gt.interop.from_torch_function(torch.nn.functional.softsign)

    @jit
    def step(w):
        w -= 0.1 * gt.grad(lambda w: np.sum(softsign(2 * w) ** 2))(w)

    w = gt.asarray([1.0, -0.5], device="cpu")
    for _ in range(3):
        step(w)
    return w
