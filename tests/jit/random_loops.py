"""Random nests of loops over small arrays, each run plainly and under `gt.jit`, with and without `gt.grad`.

    python -m tests.jit.random_loops START COUNT [--no-shrink]

In a template, `{c}` is a counter in `range(n)`, `{i}` an index, `{e}` a scalar, `{b}` a condition, `{v}` a vector of
length `n`, `{m}` a matrix, `{d}` a slice, and `{t}` one that is written. The slices of one statement have one length.
`J` and `K` are counters that stay the same within a statement. Odd seeds compile loops that would be unrolled.
"""

import argparse
import collections
import contextlib
import random
import re
import sys
from unittest import mock

import numpy

import gputensor as gt
import gputensor.numpy as np
from gputensor._jit.frontend import unrolling
from tests.jit.observe import difference, observe

MODULE = """\
import gputensor as gt
import gputensor.numpy as np

def f(u, v, w, x, A, B, p, q):
    n, s, h, k = {n}, {start}, 0.5, 1
    t, r, z, out, rows = w[1] * 1.0, A[0], u * 0.5, [w[0] * 1.0], [v * 1.0]
{body}
    return u, v, z, A, B, s, t, h, k, {lists}

def loss(floats, p, q):
    copies = [a.copy() for a in floats]
    found = [np.asarray(a) for a in [*f(*copies, p, q), *copies]]
    return sum(np.sum(np.sin(a.reshape(-1) + np.arange(a.size))) for a in found)
"""
WINDOWS = [
    [":J", "n - J:"], ["J:", ":n - J"], ["J:J + 3"], ["p[J]:p[J + 1]"], ["K:J"], [":-1", "1:"], ["J::2"],
    [":J + 1", "J::-1", "-J - 1:"], ["J + 1:", ":-J - 1"], [":", "::-1"],
]  # fmt: skip
KINDS = {
    "i": "{c}|{c}|{c}|{c} - 1|-1 - {c}|n - 1 - {c}|({c} + {c}) % n|{c} // 2|q[{c}]|k % n|0|-1",
    "v": "u|u|v|v|z|r|{m}[{i}]|{m}[:, {i}]",
    "m": "A|B",
    "e": "{v}[{i}]|{v}[{i}]|{m}[{i}, {i}]|{m}[{i}, {i}]|w[{c} % 3]|x[5 * {c} + 1]|np.sin(s)|t|h|0.1 * {c}|out[-1]"
    "|np.tanh({e} * {e})|({e} - {e}) / 2|np.dot({d}, {d}) / n|{d} @ {d} / n|np.sum({d}) / n|{v}[:{c} + 1].max()"
    "|np.mean({v}[{c}:])|np.outer({d}, {d}).sum() / n**2|x[J:J + 3] @ w / 3|({e} if {b} else {e})",
    "b": "{c} % 2 == 0|{c} > {c}|{c} == 2|{e} > 0.137|{v}[{i}] < -0.213|k > 2|{c} > 0 and {e} < 0.371",
}
STATEMENTS = """\
{v}[{i}] = np.tanh({e} + {e})|{m}[{i}, {i}] = np.tanh({e})|{m}[{i}][{i}] = np.sin({e})|{v}[{i}] += 0.1 * np.tanh({e})
{m}[{i}, {i}] *= np.cos({e})|x[3 * {c} - 7] -= 0.1 * np.sin({e})|u[{i}], v[{i}] = v[{i}], u[{i}]
s += {e}|s = 0.5 * s + {e}|t = np.tanh(t + {e})|s, t = t, np.sin(s)
{t} = {d}|{t} = np.tanh({d} + {e})|{t} += 0.1 * np.sin({d})|{t} *= np.cos({d})|{t} = np.tanh({e})|{t} /= 1 + {d} ** 2
r = {m}[{i}]; r *= 0.9|r = {m}[{i}]; r[{i}] = np.tanh({e})|r = {m}[:, {i}]; r += 0.1 * np.tanh({v})
u, v = v, u|u, v, z = v, z, u|A, B = B, A|z = np.tanh({v} + {e})|z *= 0.9|u -= 0.1 * np.tanh({v})|z = {v}.copy()
v[1:-1] = (u[:-2] + u[1:-1] + u[2:]) / 3|x[1:-1] = (x[:-2] + x[2:]) / 2|x[{c}:] *= np.cos({e})|x[1:] = x[:-1]
B[1:-1, 1:-1] = (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:]) / 4
u[u > 0.137] *= 0.7|v[{v} < -0.213] = np.tanh({e})|z = np.where({v} > 0.137, z, {v})|A[A > 0.371] -= 0.11
w = np.tanh(np.array([{e}, {e}, {e}]))|w[:] = np.array([w[1], np.sin({e}), 0.25])
z = np.tanh({m} @ {v} / n)|B = np.tanh(A @ B / n)|w = np.linalg.solve(np.tanh({m}[:3, :3]) + 4 * np.eye(3), w + 1)
A[J:, :K] -= 0.1 * np.tanh(np.outer({v}[J:], {v}[:K]))|{m}[{i}] = {v}|z[q[:J]] = np.tanh({e})
h = 0.5 * h + 0.1 * {c}|k = (3 * k + {c}) % 7|k += 1|h = -h
out.append(np.tanh(t + {e}))|rows.append(np.tanh({v} + {e}))|z = np.tanh(rows[-1] + z)
t = gt.cond(t > 0.137, lambda a: np.sin(a), lambda a: a * 0.5, t + np.tanh({e}))
t, z = gt.scan(lambda a, b: (np.tanh(0.5 * a + b), a * b), t, {v})"""
RANGES = "n|1, n|n - 1, -1, -1|0, n, 2|n - 1, 0, -2|3|{c}|{c} + 1|{c} + 1, n|{c}, -1, -1|{c}, n, 3|p[J], p[J + 1]"


class Program:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        self.n, self.start, self.depth = pick([3, 9, 9, 12]), pick(["0.0", "w[2] * 1.0"]), pick([1, 2, 2, 3])
        self.lists = f"{pick(['np.stack(out)', 'np.array(out)', 'sum(out)'])}, {pick(['np.stack(rows)', 'rows[-1]'])}"
        self.statements = self.random.sample(re.split(r"[|\n]", STATEMENTS), 10)
        self.body = [self._loop([]) for _ in range(pick([1, 1, 2]))]

    def _fill(self, template, counters):
        pick, windows = self.random.choice, self.random.choice(WINDOWS)
        counters = [*counters, *counters[-1:]] or ["2"]

        def expand(text, depth):
            return re.sub(r"\{(\w)\}", lambda match: expand(choose(match[1], depth), depth + 1), text)

        def choose(kind, depth):
            if kind == "c":
                return pick(counters)
            if kind in "dt":
                text = pick(["{v}[@]", "{v}[@]", "{m}[{i}, @]", "{m}[@, {i}]"]).replace("@", pick(windows))
                return pick([text] * 4 + [f"{text}[::-1]", f"np.flip({text})"]) if kind == "d" else text
            if kind == "i" and self.random.random() < 0.005:
                return "{c} + 2"
            options = KINDS[kind].split("|")
            return pick(options[:4] if kind == "e" and depth > 1 else options)

        return expand(template, 0).replace("J", pick(counters)).replace("K", pick(counters))

    def _loop(self, counters):
        """Like every statement, a loop is a list of its text, its block and its `else` block."""
        pick, c = self.random.choice, f"i{len(counters)}"
        options = [f"for {c} in range({each}):" for each in RANGES.split("|")[: None if counters else 5]]
        options += [
            f"for {c} in reversed(range(n)):",
            f"for {c}, r in enumerate({{m}}):",
            f"for {c}, (a, b) in enumerate(zip({{v}}, {{v}})):\n    t = np.tanh(t + a * b)",
            f"{c} = -1\nwhile {c} < n - 1{pick(['', ' and t < 0.871'])}:\n    {c} += 1",
            f"{c} = -1\nfor r in {{m}}:\n    {c} += 1",
            f"for {c} in q:",
        ]
        if len(counters) == 2 and self.n > 3:  # or the plain run takes seconds
            options = [f"for {c} in range({each}):" for each in ("2", "{c} % 3", "p[J], p[J + 1]")]
        text, inner = self._fill(pick(options), counters), [*counters, c]
        block = [self._statement(inner) for _ in range(pick([1, 2, 2, 3]))]
        if len(inner) < self.depth:
            block.insert(self.random.randint(0, len(block)), self._loop(inner))
        return [text, block, []]

    def _statement(self, counters, nested=False):
        roll = 1 if nested else self.random.random()
        if roll < 0.08:
            return [self._fill("if {b}:", counters), [[self.random.choice(["break", "continue"]), [], []]], []]
        if roll < 0.25:
            blocks = [[self._statement(counters, True) for _ in range(self.random.randint(low, 1))] for low in (1, 0)]
            return [self._fill("if {b}:", counters), *blocks]
        return [self._fill(self.random.choice(self.statements), counters), [], []]

    def __str__(self):
        def lines(statements, pad):
            for text, block, otherwise in statements:
                yield from (pad + line for line in text.splitlines())
                if block or text.endswith(":"):
                    yield from list(lines(block, pad + "    ")) or [pad + "    pass"]
                if otherwise:
                    yield from [pad + "else:", *lines(otherwise, pad + "    ")]

        return MODULE.format(n=self.n, start=self.start, lists=self.lists, body="\n".join(lines(self.body, "    ")))

    def arguments(self):
        rng, n = numpy.random.default_rng(self.seed), self.n
        floats = [rng.uniform(-1, 1, shape) for shape in (n, n, 3, 70, (n, n), (n, n))]
        ints = [numpy.sort(rng.integers(0, n + 1, n + 1)), rng.integers(0, n, n)]
        return [np.array(a) for a in floats + ints]

    def _run(self, f, packed=False):
        args = self.arguments()
        return observe(lambda: f(args[:6], *args[6:]) if packed else f(*args), lambda: args)

    @contextlib.contextmanager
    def _functions(self):
        module = {"__name__": "random_loop"}
        exec(compile(str(self), f"<random loop {self.seed}>", "exec"), module)
        with mock.patch.object(unrolling, "_UNROLLED_NODES", 0 if self.seed % 2 else unrolling._UNROLLED_NODES):
            yield module["f"], module["loss"]

    def difference(self, jit=gt.jit, only=None):
        """Describes the first way in which `jit` changes the values or the gradient, or returns None."""
        with self._functions() as (f, loss):
            plain = self._run(f)
            if only in (None, "jit") and (found := difference(plain, self._run(jit(f)))):
                return f"jit: {found}"
            if only == "jit" or plain["raised"] != "nothing":
                return None
            plain = self._run(gt.grad(loss), packed=True)
            for name, slope in {"jit(grad)": jit(gt.grad(loss)), "grad(jit)": gt.grad(jit(loss))}.items():
                if only in (None, name) and (found := difference(plain, self._run(slope, packed=True))):
                    return f"{name}: {found}"
        return None

    def refusal(self):
        """Why the program does not compile whole, or None if it does."""
        with self._functions() as (f, _):
            try:
                text = gt.jit(f).explain(*self.arguments())
            except Exception as error:
                return f"it raises {type(error).__name__}"
        if text.startswith("plain Python, with"):
            return re.sub(r"\d+", "N", text.partition("because ")[2].partition(", at <")[0])
        return None

    def shrink(self, only):
        """Deletes statements, and replaces branches by their blocks, while the comparison named `only` fails."""

        def prune(statements):
            for at in reversed(range(len(statements))):
                before, (text, *blocks) = statements[:], statements[at]
                for replacement in [[], *filter(None, blocks)] if text.startswith("if") else [[]]:
                    statements[at : at + 1] = replacement
                    if self.difference(only=only):
                        break
                    statements[:] = before
                else:
                    for block in blocks:
                        prune(block)

        prune(self.body)


def main():
    parser = argparse.ArgumentParser(description="Prints the random loops that gt.jit changes.")
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--no-shrink", action="store_true", help="print each program as it was generated")
    options = parser.parse_args()
    failures, refusals = 0, collections.Counter()
    for seed in range(options.start, options.start + options.count):
        program = Program(seed)
        refusals[program.refusal()] += 1
        if found := program.difference():
            failures += 1
            print(f"# seed {seed}, {found.splitlines()[0]}", flush=True)
            if not options.no_shrink:
                program.shrink(found.partition(":")[0])
            print(str(program).split("\n\n")[1], end="\n\n", flush=True)
    print(f"{failures} of {options.count} programs differ on {np.zeros(()).device}")
    print(f"{refusals.pop(None, 0)} compiled whole")
    for reason, count in refusals.most_common(10):
        print(f"{count:5} {reason}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
