"""Random Python programs with state and control flow, each run plainly and under `gt.jit`.

    python -m tests.jit.random_programs START COUNT [--engine interpret]

Every number is a small multiple of 1/4, so results must be equal exactly. A stored value is a copy of another, or is
clamped, so values grow at most linearly. Each program uses its own subset of the features, so that many programs are
free of whatever would stop one from being compiled whole.

A template's `{x}` is an expression of kind x, `{x:kept}` a bounded one, and `{x:place}` a variable, attribute or item.
The kinds are Python's float `f`, int `i` and bool `b`; the 0-d tensors `s`, `k` and `t` that correspond to them; the
float, int and bool vectors `v`, `n` and `m`; and `c`, any condition.
"""

import argparse
import contextlib
import functools
import linecache
import random
import re
import sys
import textwrap
from dataclasses import dataclass, field

import gputensor as gt
import gputensor.numpy as np
from tests.jit.observe import difference, identity, observe

CALLS = 5
PARAMETERS = "v, w, n, s, k, f, i, b"
MODULE = """\
import math
import gputensor.numpy as np

GF, GI, GS, GV = 0.5, 1, np.float64(1.5), np.array([1.0, -2.0, 0.25, 3.0])
table = {{"f": -1.0, "k": np.int64(2), "v": np.array([0.5, 0.0, -1.5, 2.0])}}
history = [np.float64(1.0), np.float64(-0.5)]
grid = np.arange(8.0).reshape(2, 4) - 3

def helper({parameters}):
    global GF, GI, GS, GV
{helper}

class Box:
    def __init__(self):
        self.f, self.i, self.b, self._level = 0.25, 0, True, 1.0
        self.s, self.v, self.n = np.array(2.0), np.array([2.0, -1.0, 0.0, 0.75]), np.array([3, 0, -2, 1])

    @property
    def level(self):
        return self._level + 0.5

    @level.setter
    def level(self, value):
        self._level = value - 0.25

    def method(self, {parameters}):
        global GF, GI, GS, GV
{method}

box = Box()

def make():
    ci, cs, cv = 2, np.float64(-1.0), np.ones(4)

    def inner({parameters}):
        global GF, GI, GS, GV
        nonlocal ci, cs, cv
{inner}

    def entry({parameters}):
        global GF, GI, GS, GV
        nonlocal ci, cs, cv
{entry}

    return entry

entry = make()
"""
PLACES = {
    "f": ["GF", "box.f", "box.level", "table['f']"],
    "i": ["GI", "box.i", "ci"],
    "b": ["box.b"],
    "s": ["GS", "box.s", "cs"],
    "k": ["table['k']"],
    "v": ["GV", "box.v", "table['v']", "cv", "grid[1]"],
    "n": ["box.n"],
}
CONSTANTS = {"f": ["0.0", "0.25", "0.5", "-1.5", "2.0"], "i": ["0", "1", "2", "3", "-1"], "b": ["True", "False"]}
CLAMPS = {"f": ["{} % 4", "{} % 8 - 4"], "i": ["{} % 3", "{} % 7 - 3"], "v": ["{} % 8 - 4", "np.clip({}, -3, 4)"]}
CLAMPS |= {"s": CLAMPS["v"], "k": CLAMPS["i"], "n": CLAMPS["v"]}

# Templates by kind and then by feature, separated by " | ". Adding 0 hides the sign of a reduction's zero.
EXPRESSIONS = {
    "f": {
        "": "({f} + {f}) | ({f} - {i}) | ({f} * {i} % 8) | (-{f}) | abs({f}) | max({f}, {f}) | ({f} if {c} else {f})",
        "convert": "float({s}) | float({k}) | math.fabs({s}) | (math.floor(4 * math.sin({s} % 4) + 0.1) / 4)",
        "logic": "({f} or {f}) | min({f}, {i})",
        "containers": "table.get('extra', {f})",
        "raise": "({f} // {i})",
    },
    "i": {
        "": "({i} + {i}) | ({i} * {i} % 5) | ({i} // 2) | min({i}, {i}) | int({f}) | ({i} + {b}) | len({v})",
        "convert": "int({s}) | int({k}) | math.floor({s}) | math.ceil({f}) | round({s}) | int(math.sqrt(abs({s})))",
        "containers": "len(history) | len(table)",
        "raise": "({i} % {i}) | int(math.sqrt({f}))",
    },
    "b": {
        "": "({f} < {f}) | ({i} == {i}) | ({i} % 2 == 0) | (not {b}) | ({b} and {b}) | ({b} or {b}) | (0 <= {f} < 2)",
        "convert": "bool({t}) | (not {t}) | isinstance({s}, float)",
        "alias": "({v:place} is {v:place})",
        "containers": "('extra' in table)",
    },
    "s": {
        "": "({s} + {s}) | ({s} - {f}) | ({s} * {i} % 8) | ({k} * {f} % 8) | abs({s}) | ({v}.sum() + 0)"
        " | ({v}.max() + 0) | {v}[{i} % 4] | {v}[{k} % 4] | np.where({t}, {s}, {f})",
        "logic": "max({s}, {s}) | min({s}, {f}) | ({s} if {c} else {s}) | ({s} or {s}) | ({s} and {f})",
        "masks": "({v}[{m}].sum() + 0)",
        "convert": "({v}[: {k} % 4].sum() + 0)",
        "containers": "sum(history[-2:], {s}) | sum([e * {i} % 4 for e in {v}]) | sum((e for e in {v} if e > {f}), s)"
        " | {e: {s} + e for e in range(3)}[{i} % 3]",
        "raise": "{v}[{i}]",
    },
    "k": {
        "": "({k} + {i}) | ({k} - {k}) | ({k} * {k} % 5) | ({k} // 2) | {n}.sum() | {m}.sum() | {v}.argmax() | {n}[1]",
        "logic": "max({k}, {k}) | min({k}, {i}) | ({k} if {c} else {k})",
    },
    "t": {"": "({s} > {f}) | ({s} <= {s}) | ({k} == {i}) | ({k} % 2 == 0) | {m}.any() | {m}.all()"},
    "c": {
        "": "{b}",
        "branch": "{t} | {t} | {t} | {k}",
        "logic": "({c} and {c}) | ({c} or {c}) | (not {c}) | (-1 < {s} < 2) | any(e > {f} for e in {v})",
    },
    "v": {
        "": "({v} + {v}) | ({v} - {s}) | ({v} + {f}) | ({v} * {n} % 8) | ({v} * {i} % 8) | abs({v}) | (-{v})"
        " | np.where({m}, {v}, {f}) | np.roll({v}, 1) | {v}[{n} % 4] | {v}[::-1] | {v}.copy()",
        "logic": "({v} if {c} else {v})",
        "containers": "np.stack([{s} + e for e in {v}])",
    },
    "n": {"": "({n} + {k}) | ({n} - {i}) | ({n} * {n} % 5) | {v}.astype(np.int64) | ({n} + {m}) | {n}[::-1]"},
    "m": {"": "({v} > {f}) | ({v} < {v}) | ({n} % 2 == 0) | ({v} >= {s})"},
}
STATEMENTS = {
    "": "{v:place} = {v:kept} | {s:place} = {s:kept} | {f:place} = {f:kept} | {i:place} = {i:kept} | {b:place} = {b}"
    " | {k:place} = {k:kept} | {n:place} = {n:kept} | {f:place} += 0.25 | {i:place} += 1 | {s:place} -= {s} % 4"
    " | {k:place} += {i} % 3 | {v:place} += {v} % 4 | {v:place} *= -1 | {n:place} -= {k} % 3",
    "writes": "{v:place}[{i} % 4] = {s:kept} | {v:place}[{k} % 4] += {f} % 4 | {v:place}[1:] = {v:place}[:-1]"
    " | {v:place}[::2] -= {s} % 4 | {v:place}[:] = {v:kept} | {n:place}[{i} % 4] = {k:kept} | v += {v:place}; v %= 8",
    "alias": "{v:place} = {v:place} | w = {v:place}[::-1] | v, w = w, v | v = grid[{i} % 2] | {s:place} = {s:place}"
    " | part = {v:place}[1:3]; part += {f} % 4 | {v:place} = {v:place} = {v:kept}",
    "masks": "{v:place}[{m}] = {f:kept} | v[v > {f}] *= -1 | mask = {m}; {v:place}[mask] = {v:kept}[mask]"
    " | {n:place}[{m}] += 1",
    "containers": "history.append({s:kept}) | history.append({f:kept}) | s = history.pop() if history else s"
    " | table['extra'] = {f:kept} | table.pop('extra', None) | table.update(v={v:kept}) | del history[:-2]",
    "print": "print({s}, {i}) | print('at', {v}, {b}) | print(f\"{ {s}:.2f} { {f} }\") | print({k}, {f}, sep=';')",
    "raise": "assert {c} or {c}, 'failed' | history.append(-history.pop()) | f = table['extra'] if {c} else f",
}
CHANGES = (
    "GF = {f} | GI += 1 | GS = np.float64({f}) | GV = GV + {f} | GV[1] = {f} | box.f = {f} | box.i = {i} | box.f = {i}"
    " | box.b = not box.b | box.level = {f} | box.v = box.v[::-1] | box.v = GV | box.v += 1 | box.s = np.array({f})"
    " | box.f = np.float64({f}) | box = Box() | table['f'] = {f} | table['extra'] = {f} | table['v'] = -table['v']"
    " | table = dict(table) | history.append(np.float64({f})) | history.clear() | grid -= 1"
    " | entry.__closure__[0].cell_contents = {i} | Box.level = property(lambda self: {f}, Box.level.fset)"
)
FEATURES = ["state", "calls", "branch", "loops", "try", "logic", "convert", *list(STATEMENTS)[1:]]


@dataclass
class Statement:
    """A line, or a header and its block. `clauses` are its `elif`, `else`, `except` and `finally`."""

    text: str
    block: list | None = None
    clauses: list = field(default_factory=list)


class Writer:
    """Writes the body of one function."""

    def __init__(self, rng, features, callees, cells, owner="box"):
        self.rng, self.features, self.callees, self.cells, self.owner = rng, features, callees, cells, owner
        self.locals = {kind: [kind] for kind in "nskfib"} | {"v": ["v", "w"]}
        self.left = self.loops = 0

    def pick(self, templates):
        groups = [text for feature, text in templates.items() if not feature or feature in self.features]
        return self.rng.choice(self.rng.choice([groups[0], *groups]).split(" | "))

    def fill(self, template, depth=2):
        def replace(match):
            kind, form = match.groups()
            return getattr(self, form or "expression")(kind, depth)

        return re.sub(r"\{(\w)(?::(kept|place))?\}", replace, template)

    def place(self, kind, depth=0):
        if "state" in self.features and self.rng.random() < 0.5:
            names = [name for name in PLACES[kind] if self.cells or name[0] != "c"]
            return self.rng.choice(names).replace("box", self.owner)
        return self.rng.choice(self.locals[kind])

    def kept(self, kind, depth):
        if self.rng.random() < 0.3:
            return f"({self.place(kind)} + {self.rng.choice(CONSTANTS['f' if kind in 'fsv' else 'i'])})"
        return f"({self.rng.choice(CLAMPS[kind]).format(self.expression(kind, depth))})"

    def expression(self, kind, depth):
        if kind == "s" and depth > 0 and self.callees and self.rng.random() < 0.15:
            return self.call()
        if kind in PLACES and (depth <= 0 or self.rng.random() < 0.4):
            constant = kind in CONSTANTS and self.rng.random() < 0.35
            return self.rng.choice(CONSTANTS[kind]) if constant else self.place(kind)
        return self.fill(self.pick(EXPRESSIONS[kind]), depth - 1)

    def call(self):
        return self.rng.choice(self.callees) + self.fill("({v}, {v}, {n}, {s}, {k}, {f}, {i}, b={b})", 0)

    def block(self, size, nesting, in_loop):
        statements = [self.statement(nesting, in_loop)]
        while len(statements) < size and self.left > 0:
            statements.append(self.statement(nesting, in_loop))
        return statements

    def statement(self, nesting, in_loop):
        rng = self.rng
        self.left -= 1

        def headed(text, looping=in_loop):
            return Statement(self.fill(text), self.block(rng.randint(1, 3), nesting + 1, looping))

        def clauses(*texts):
            return [headed(text) for text in texts if self.left > 0 and rng.random() < 0.4]

        forms = ["line"] * 7 + ["call"] * bool(self.callees) + ["exit"] * (nesting > 0) * (1 + in_loop)
        if nesting < 2 and self.left > 1:
            forms += ["if", "if", *(form for form in ("loops", "loops", "try") if form in self.features)]
        match rng.choice(forms):
            case "line":
                return Statement(self.fill(self.pick(STATEMENTS)))
            case "call":
                return Statement(f"{self.place('s')} = {self.call()}")
            case "exit":
                exits = ["break", "continue"] * 2 * in_loop + [self.result]
                exits += ["raise ValueError({i})", "raise KeyError('lost')"] * ("raise" in self.features)
                return Statement(self.fill("if {c}:"), [Statement(self.fill(rng.choice(exits)))])
            case "if":
                statement = headed("if {c}:")
                statement.clauses = clauses("elif {c}:", "else:")
            case "try":
                statement = headed("try:")
                caught = rng.choice(["ValueError", "(AssertionError, LookupError)", "ArithmeticError", "Exception"])
                statement.clauses = clauses(f"except {caught}:") + clauses("finally:") or [headed("finally:")]
            case "loops":
                self.loops += 1
                turn = f"turn{self.loops}"
                headers = {
                    "": "for i in range(3): | for i in range({i} % 4): | for f in (0.5, {f:kept}): | for s in {v:kept}:"
                    f" | {turn} = 0\nwhile {{c}} and ({turn} := {turn} + 1) < 4:",
                    "branch": f"{turn} = {{k}} % 4\nwhile ({turn} := {turn} - 1) >= 0: | for i in range({{k}} % 4):",
                    "containers": "for i, s in enumerate(history[-2:]): | for s, k in zip({v:kept}, {n:kept}):",
                }
                statement = headed(self.pick(headers), looping=True)
                statement.clauses = clauses("else:") if rng.random() < 0.3 else []
        return statement

    def body(self, size, result):
        self.left, self.result = size - 1, result
        return [*self.block(size, 0, False), Statement(self.fill(result))]


def _render(statements, indent):
    lines = []
    for statement in statements:
        lines.append(textwrap.indent(statement.text, "    " * indent))
        if statement.block is not None:
            lines.append(_render(statement.block, indent + 1))
        lines += [_render([clause], indent) for clause in statement.clauses]
    return "\n".join(lines) or "    " * indent + "pass"


class Program:
    """The functions of a module, and a script of outside changes and arguments for each call of its `entry`."""

    def __init__(self, seed):
        self.seed, rng = seed, random.Random(seed)
        features = {name for name in FEATURES if rng.random() < (0.8 if name in ("state", "branch") else 0.45)}
        self.bodies, callees, size = {"helper": [], "method": [], "inner": []}, [], rng.randint(8, 23)
        for name, callee in ("helper", "helper"), ("method", "box.method"), ("inner", "inner"):
            if "calls" in features and size >= 9 and rng.random() < 0.6:
                writer = Writer(rng, features, callees[:], name == "inner", "self" if name == "method" else "box")
                self.bodies[name] = writer.body(4, "return {s:kept}")
                callees.append(callee)
                size -= 4
        result = rng.choice(
            ["return v, w, n, s, k, f, i, b"] * 2 + ["return {v}, {s}, {f}, {i}", "return [s, dict(v={v}, k=k, c={c})]"]
        )
        self.bodies["entry"] = Writer(rng, features, callees, True).body(size, result)

        def constants(text):
            return re.sub(r"\{(\w)\}", lambda match: rng.choice(CONSTANTS[match[1]]), text)

        # Some arguments stay the same, since a call that is traced afresh cannot show stale state.
        vector = "np.array([{f}, {f}, {f}, {f}])"
        choices = [
            [vector],
            [vector] * 6 + ["box.v", "GV[::-1]"] * ("alias" in features),
            ["np.array([{i}, {i}, {i}, {i}])"],
            [rng.choice(["np.float64({f})", "np.array({f})"])],
            ["np.int64({i})"],
            *([text if rng.random() < 0.5 else constants(text)] for text in ("{f}", "{i}", "{b}")),
        ]
        self.arguments = [constants(", ".join(map(rng.choice, choices))) for _ in range(CALLS)]
        self.changes = [
            [Statement(constants(text)) for text in rng.sample(CHANGES.split(" | "), rng.choice([0, 1, 3]))]
            for _ in range(CALLS)
        ]

    def source(self):
        bodies = {name: _render(body, 1 if name == "helper" else 2) for name, body in self.bodies.items()}
        return MODULE.format(parameters=PARAMETERS, **bodies)

    def __str__(self):
        lines = [self.source()]
        for changes, text in zip(self.changes, self.arguments):
            lines += [*(change.text for change in changes), f"entry({text})"]
        return "\n".join(lines)

    def run(self, jit):
        """Yields a snapshot after each call. Only programs with even seeds have source that `inspect` can find."""
        source = self.source()
        filename = f"<random program {self.seed} {hash(source):x}>"
        if self.seed % 2 == 0:
            linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
        try:
            module = {"__name__": "random_program"}
            exec(compile(source, filename, "exec"), module)
            entry, cells, kept = jit(module["entry"]), module["entry"].__closure__, []

            def call():
                kept.append(entry(*kept[-1]))
                return kept[-1]

            def state():
                names = {name: module[name] for name in ("GF", "GI", "GS", "GV", "table", "history", "grid", "box")}
                # A later call must not overwrite the last one's results, so they stay in view.
                return names | {"cells": [cell.cell_contents for cell in cells], "recent": kept[-3:]}

            for changes, text in zip(self.changes, self.arguments):
                exec(_render(changes, 0), module)
                kept.append(eval(text, module))
                yield observe(call, state)
        finally:
            linecache.cache.pop(filename, None)

    def difference(self, jit=gt.jit):
        """Describes the first way in which `jit` changes what the program does, or returns None."""
        with contextlib.closing(self.run(jit)) as jitted:
            for call, plain in enumerate(self.run(identity), 1):
                if found := difference(plain, next(jitted), exact=True):
                    return f"call {call}: {found}"
        return None

    def shrink(self, jit=gt.jit):
        """Deletes statements, and replaces compound ones by their blocks, for as long as a difference remains."""

        called = [body for name, body in self.bodies.items() if name != "entry"]

        def differs():
            try:
                return self.difference(jit)
            except SyntaxError:  # such as a `break` that lost its loop
                return None

        def prune(statements):
            for at in reversed(range(len(statements))):
                before, statement = statements[:], statements[at]
                if statement.text.startswith("return") and any(statements is body for body in called):
                    continue  # its caller needs the value
                for replacement in [[], statement.block] if statement.block else [[]]:
                    statements[at : at + 1] = replacement
                    if differs():
                        break
                    statements[:] = before
                else:
                    prune(statement.clauses)
                    prune(statement.block or [])

        last = None
        while last != (last := str(self)):
            for statements in [*reversed(self.bodies.values()), *self.changes]:
                prune(statements)


def main():
    parser = argparse.ArgumentParser(description="Prints the random programs that gt.jit changes.")
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--engine", default="fused")
    parser.add_argument("--no-shrink", action="store_true", help="print only one line for each seed that differs")
    options = parser.parse_args()
    jit, failures = functools.partial(gt.jit, engine=options.engine), 0
    for seed in range(options.start, options.start + options.count):
        program = Program(seed)
        if found := program.difference(jit):
            failures += 1
            print(f"# seed {seed}, {found.splitlines()[0]}", flush=True)
            if not options.no_shrink:
                program.shrink(jit)
                print(f"{program}\n# shrunk, {program.difference(jit)}\n", flush=True)
    print(f"{failures} of {options.count} programs differ on {np.zeros(()).device}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
