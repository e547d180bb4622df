"""`cond`, `while_loop` and `scan`. Eagerly they are Python's own `if` and loops.

In a trace each becomes one op. Its functions are traced once, and when it runs, the same Python code
calls their compiled forms. So the two mean the same, and a tape can differentiate either.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from .._api.conversion import asarray
from .._api.operands import device_of
from .._core import containers, fields
from .._core.cancellation import check_cancelled
from .._core.containers import P, Tree
from .._core.device import Device
from .._core.dispatch import active_transforms, control_flow
from .._core.shapes import Spec
from .._core.symbolic import FreeSymbol, SymNumber, resolve, tracing_error
from .._core.tensor import Tensor, TensorLike
from .._ir import ir
from .._ir.aliasing import writes_to_shared
from .._ir.folding import runs_once
from .._ir.ir import Node, placeholders
from .._ir.subcomputations import Body, Function, Numbers, Subcomputation, crosses
from .._ir.tracing import trace_body
from .._ops import basic
from .compiling import Specialised
from .loops import CompiledLoop


def _tensors(name: str, tree: Tree, device: Device, static: fields.Rule = fields.marked) -> Tree:
    """Numbers and NumPy arrays as tensors. An `int` field is one too, since it may count turns."""

    def convert(leaf: object) -> Tensor:
        if isinstance(leaf, Tensor):
            return leaf
        if not isinstance(leaf, (int, float, complex, np.ndarray, np.generic, SymNumber)):
            raise TypeError(f"{name}: expected tensors or numbers, got {type(leaf).__name__}. {containers.CURE}")
        return asarray(leaf, device=device)._mark_scalar()

    return containers.map_leaves(convert, tree, static=static)


def _own(tree: Tree, reusable: Sequence[Tensor] = ()) -> Tree:
    """Each leaf in memory of its own, as a scalar if it is 0-d. Only the `reusable` ones need no copy for that."""
    free = set(map(id, reusable))

    def own(leaf: Tensor) -> Tensor:
        if id(leaf) in free:
            free.remove(id(leaf))
            return leaf
        return basic.copy(leaf)._mark_scalar()

    return containers.map_leaves(own, tree)


def _describe(x: Tensor | Node) -> str:
    return f"{x.dtype} of shape {x.shape} on {x.device}"


def _matched(problem: str, like: Tree, given: Tree) -> Tree:
    """What was given, in the order of a container that it must match."""

    def check(first: Tensor | Node, second: Tensor | Node) -> Tensor | Node:
        if not hasattr(second, "device") or (first.shape, first.dtype, first.device) != (
            second.shape,
            second.dtype,
            second.device,
        ):
            found = _describe(second) if hasattr(second, "device") else f"a {type(second).__name__}"
            raise TypeError(f"{problem}: {_describe(first)}, then {found}")
        return second

    return containers.map_leaves(check, like, given, compare=containers.check_same)


def _truth(name: str, value: TensorLike) -> TensorLike:
    if isinstance(value, (Tensor, np.ndarray)) and value.ndim:
        raise ValueError(f"{name}: a condition must be 0-d, not of shape {value.shape}")
    return value


class Control(Subcomputation):
    """A branch, a loop or a checkpoint. Its results are followed by the new values of the operands that it `changed`.

    Args:
        operands: What the Python code for this kind is given, with the place of an operand for each tensor.
        captures: For each body, the places of the operands that it captured.
    """

    def __init__(
        self,
        kind: str,
        bodies: Sequence[Body],
        operands: Tree,
        captures: Sequence[Sequence[int]],
        changed: Sequence[int],
        results: Sequence[Tensor | Node],
        free_symbols: Sequence[FreeSymbol],
    ) -> None:
        if {"cond": 2, "while_loop": 2, "scan": 1, "checkpoint": 1}[kind] != len(bodies):
            raise ValueError(f"{kind} cannot have {len(bodies)} functions")
        is_fused = all(body.engine == "fused" for body in bodies)
        compiler: Callable[[Subcomputation], Function] = CompiledLoop
        if kind == "checkpoint":  # nothing in it depends on values, so it and its gradient are programs like any other
            compiler = lambda routine: Specialised(lambda given, numbers: routine.plain(given, (*numbers,)))
        super().__init__(kind, self._run, results, free_symbols, compiler if is_fused else None)
        self.crosses = any(crosses(node) for body in bodies for node in body.traced.program.nodes)
        self.compiled = [
            body.replay if kind == "checkpoint" else Specialised(body.replay, body.engine) for body in bodies
        ]
        self.bodies, self.operands, self.captures, self.changed = bodies, operands, captures, changed
        self.condition = operands[0] if kind == "cond" else None

    @property
    def exposed(self) -> list[int]:
        """The places of the operands that its bodies take as they are, and may write to."""
        return containers.leaves(self.operands[1]) if self.name == "cond" else []

    def _run(self, values: Sequence[Tensor], numbers: Numbers) -> list[Tensor]:
        values = [basic.copy(x) if place in self.changed else x for place, x in enumerate(values)]
        bindings, given = (
            dict(zip(self.free_symbols, numbers)),
            containers.map_leaves(values.__getitem__, self.operands),
        )

        def bound(place: int) -> Callable[[object], Tree]:
            captured = [values[n] for n in self.captures[place]]
            own = [bindings[symbol] for symbol in self.bodies[place].free_symbols]
            return lambda tree: self.compiled[place]([*containers.leaves(tree), *captured], own)

        first, *rest = map(bound, range(len(self.bodies)))
        if self.name == "cond":
            found = (first if given[0] else rest[0])(given[1])
        elif self.name == "checkpoint":
            found = first(given)
        elif self.name == "while_loop":
            found = _loop(given, first, *rest)
        else:
            stacked = self.specs[len(containers.leaves(given[0])) : len(self.specs) - len(self.changed)]
            rows = [Spec(resolve(shape[1:], bindings), dtype) for shape, dtype in stacked]
            found = _scan(given, first, lambda: [ir.placeholder(spec, values[0].device) for spec in rows])
        return [*containers.leaves(found), *(values[place] for place in self.changed)]


def _as_op(name: str, bodies: Sequence[Body], operands: Tree, results: Tree, exposed: Sequence[Tensor] = ()) -> Tree:
    """Records a branch or a loop as one op. The bodies' first arguments are the `exposed` tensors, if any."""
    given = containers.leaves(operands)
    own = [body.take_captured() for body in bodies]
    captured = list({id(x): x for each in own for x in each}.values())
    written: dict[int, Tensor] = {}
    for body, its in zip(bodies, own):
        inputs: list[Tensor | None] = [*exposed] or [None] * body.count
        inputs += its
        written |= {id(x): x for place in body.traced.written if (x := inputs[place]) is not None}
    tensors = list({id(x): x for x in (*given, *captured)}.values())
    changed = [place for place, x in enumerate(tensors) if id(x) in written]
    if writes_to_shared(tensors, changed) or any(
        sum(x is y for y in (*exposed, *captured)) > 1 for x in written.values()
    ):
        raise tracing_error(
            f"{name} writes to a tensor that it also sees through another name or view",
            "Use one tensor for that memory, and take the views inside the function",
        )
    free_symbols = list(dict.fromkeys(symbol for body in bodies for symbol in body.free_symbols))
    free_symbols += [
        symbol
        for symbol in ir.Program([ir.placeholder(Spec(x.shape, x.dtype), x.device) for x in tensors], []).free_symbols()
        if symbol not in free_symbols
    ]
    places, specs = {id(x): place for place, x in enumerate(tensors)}, containers.leaves(results)
    outline = containers.map_leaves(lambda x: places[id(x)], containers.bare(operands))
    captures = [[places[id(x)] for x in each] for each in own]
    routine = Control(name, bodies, outline, captures, changed, [*specs, *(tensors[n] for n in changed)], free_symbols)
    outputs = routine.called(*tensors)
    for place, value in zip(changed, outputs[len(specs) :]):
        basic.assign(tensors[place], value)
    for output in outputs:
        output._mark_scalar()
    return containers.refilled(results, list(outputs))


def cond(pred: TensorLike, if_true: Callable[..., Tree], if_false: Callable[..., Tree], *operands: Tree) -> Tree:
    """`if_true(*operands)` if `pred` holds, else `if_false(*operands)`. Only that branch runs.

    The results are new tensors. In a trace, both branches must return the same shapes and dtypes.
    On a GPU it waits for `pred`.
    """
    device = device_of(pred, containers.leaves(operands))
    pred = asarray(pred, device=device) if isinstance(pred, SymNumber) else pred

    def in_python() -> Tree:
        return _own(_tensors("cond", (if_true if pred else if_false)(*operands), device))

    if not isinstance(_truth("cond", pred), Tensor):
        return in_python()
    leaves = containers.leaves(operands)
    exposed = [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def branch(f: Callable[..., Tree], like: Tree = None) -> Callable[[Tree], Tree]:
        def run(tensors: Tree) -> Tree:
            given = iter(tensors)
            found = f(*containers.refilled(operands, [next(given) if isinstance(x, Tensor) else x for x in leaves]))
            found = _tensors("cond", found, device)
            return found if like is None else _matched("cond: the branches' results differ", like, found)

        return run

    def as_op(engine: str) -> Tree:
        first = trace_body(branch(if_true), exposed, engine)
        second = trace_body(branch(if_false, first.results), exposed, engine)
        return _as_op("cond", [first, second], (pred, exposed), first.results, exposed)

    return control_flow(in_python, as_op)


def checkpoint(f: Callable[P, Tree]) -> Callable[P, Tree]:
    """The same function, whose gradient runs it again in place of keeping its intermediate values.

    Its random draws are the same both times, and its writes are made once. While it is differentiated or compiled
    `f` is traced, as under `vmap`. The results are new tensors.
    """
    if not callable(f):
        raise TypeError(f"checkpoint: expected a function, got {type(f).__name__}")

    @functools.wraps(f)
    def function(*args: Tree, **kwargs: Tree) -> Tree:
        device = device_of(containers.leaves((args, kwargs)))

        def run(_: Tree = ()) -> Tree:
            return _tensors("checkpoint", f(*args, **kwargs), device, fields.inferred)

        def as_op(engine: str) -> Tree:
            body = trace_body(run, (), engine, functools.partial(runs_once, around=[*active_transforms()]))
            return _as_op("checkpoint", [body], (), body.results) if body.traced.captured else _own(run())

        is_differentiated = any(each.keeps_values for each in active_transforms())
        return control_flow(lambda: as_op("interpret") if is_differentiated else _own(run()), as_op)

    return function


def _advanced(name: str, state: Tree, new: Tree) -> Tree:
    """The next state, checked against the last."""
    new = _tensors(name, new, device_of(containers.leaves(state)))
    return _own(_matched(f"{name}: the state must keep its shapes and dtypes", state, new), containers.leaves(state))


def _loop(state: Tree, test: Callable[[Tree], TensorLike], advance: Callable[[Tree], Tree]) -> Tree:
    state = _own(state)
    while test(state):
        check_cancelled()
        state = advance(state)
    return state


def while_loop(test: Callable[[Tree], TensorLike], body: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Repeats `state = body(state)` while `test(state)` holds, and returns the last state.

    The state is any container of tensors and numbers, which keep their shapes and dtypes. The loop works on a
    copy, which `body` may update in place. On a GPU it waits for each test.
    """
    device = device_of(containers.leaves(state))
    state = _tensors("while_loop", state, device)
    check = lambda state: _tensors("while_loop", _truth("while_loop", test(state)), device)
    advance = lambda state: _advanced("while_loop", state, body(state))

    def as_op(engine: str) -> Tree:
        like = placeholders(state)
        return _as_op("while_loop", [trace_body(f, like, engine) for f in (check, advance)], state, like)

    return control_flow(lambda: _loop(state, check, advance), as_op)


def _scan(operands: tuple[Tree, Tree], step: Callable[[Tree], Tree], outline: Callable[[], Tree]) -> tuple[Tree, Tree]:
    state, xs = _own(operands[0]), operands[1]
    length, ys = containers.leaves(xs)[0].shape[0], None
    blank = lambda y: basic.blank((length, *y.shape), y.dtype, y.device)
    for turn in range(length):
        check_cancelled()
        state, y = step((state, containers.map_leaves(lambda x, turn=turn: x[turn]._freeze(), xs)))
        if not turn:
            ys, first = containers.map_leaves(blank, y), y
        y = _matched("scan: every step must give the same shapes and dtypes", first, y)
        containers.map_leaves(lambda rows, row, turn=turn: rows.__setitem__(turn, row), ys, y)
    return state, ys if length else containers.map_leaves(blank, outline())


def scan(
    step: Callable[[Tree, Tree], tuple[Tree, Tree]],
    state: Tree,
    xs: Tree = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Runs `state, y = step(state, x)` for each `x` along the first axis of `xs`.

    It returns the last state and the `y`s stacked along a new first axis. Each of `state`, `xs` and `y` may be
    a container, and `y` may be None. The state is as in `while_loop`, and each `x` is read-only.

    Args:
        length: The number of steps. With it `xs` may be None, and so is each `x`.
        reverse: Whether to start from the last `x`. Each `y` is still in the place of its `x`.
    """
    device = device_of(containers.leaves((state, xs)))
    if length is not None and operator.index(length) < 0:
        raise ValueError(f"scan: length must not be negative, got {length}")
    if length is not None and not containers.leaves(xs):
        turns = basic.counting(length, device)
        return scan(lambda state, _: step(state, xs), state, turns, reverse=reverse)
    state, xs = _tensors("scan", state, device), _tensors("scan", xs, device, fields.inferred)
    lengths = [x.shape[:1] for x in containers.leaves(xs)]
    if not lengths or any(not each or each != lengths[0] for each in lengths):
        raise ValueError(
            f"scan: xs must be tensors with first axes of one length, not {[x.shape for x in containers.leaves(xs)]}"
        )
    if length is not None and lengths[0] != (length,):
        raise ValueError(f"scan: length is {length}, but xs has {lengths[0][0]} rows")
    if reverse:
        state, ys = scan(step, state, containers.map_leaves(lambda x: x[::-1], xs))
        return state, containers.map_leaves(lambda y: basic.copy(y[::-1]), ys)

    def advance(pair: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        for x in containers.leaves(pair[1]):
            x._freeze()
        returned = step(*pair)
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise TypeError("scan: step must return a pair, (state, y)")
        return _advanced("scan", pair[0], returned[0]), _tensors("scan", returned[1], device)

    def traced(engine: str) -> Body:
        return trace_body(advance, (placeholders(state), placeholders(xs, 1)), engine)

    def as_op(engine: str) -> Tree:
        body = traced(engine)
        stack = lambda y: ir.placeholder(Spec((*lengths[0], *y.shape), y.dtype), y.device)
        return _as_op("scan", [body], (state, xs), (body.results[0], containers.map_leaves(stack, body.results[1])))

    return control_flow(lambda: _scan((state, xs), advance, lambda: traced("fused").results[1]), as_op)
