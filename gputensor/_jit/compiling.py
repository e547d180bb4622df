"""A traced program, ready to run under any transform; and the library's own functions, traced once for each layout."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._api.generator import holding_draws, locks_for
from .._compiler.stages import settings_of
from .._core.containers import Tree
from .._core.dispatch import active_transforms, innermost, untransformed
from .._core.locks import cached_property, fork_safe_lock
from .._core.placeholder import Placeholder
from .._core.shapes import Spec
from .._core.symbolic import Bindings, Parameter, resolve, structure
from .._core.tensor import Tensor
from .._ir import replay
from .._ir.subcomputations import Function, Subcomputation, call
from .._ir.traced import Traced
from .._ir.tracing import Trace, trace_function
from . import layouts
from .engines import Evaluator, Recovery, evaluator

MOST_SIGNATURES = 64


class Compiled:
    """A program, which is compiled when it is first run.

    Args:
        inputs: Like those of any call. The generators among them are the very ones.
        recovery: Given for a function that plain Python can run in its place.
    """

    def __init__(self, traced: Traced, inputs: Sequence[Tensor], engine: str, recovery: Recovery | None = None) -> None:
        self.traced, self._engine, self._recovery = traced, engine, recovery
        self._counts = [each for each in inputs if locks_for([each])]

    def run(self, inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        """Makes the writes, and returns the new tensors."""
        if innermost.get() is None:
            return self._runner(inputs, bindings)
        if any(each.concerns(inputs) for each in active_transforms()):
            return self._in_turn(self._recorded)(inputs, bindings)
        with untransformed():
            return self._runner(inputs, bindings)

    @cached_property
    def _runner(self) -> Evaluator:
        return self._in_turn(evaluator(self._engine, self.traced, self._recovery))

    def _in_turn(self, run: Evaluator) -> Evaluator:
        """Threads that share a generator must not take the same draw."""
        counts = self._counts
        return (lambda inputs, bindings: holding_draws(counts, lambda: run(inputs, bindings))) if counts else run

    @cached_property
    def _routine(self) -> Subcomputation:
        program = self.traced.program
        # A queued call must have the learning rate of the moment when it was made, so settings go with it.
        free_symbols = [*program.free_symbols(), *dict.fromkeys(settings_of(program))]
        function: Function = lambda tensors, numbers: replay.interpret(
            program, tensors, dict(zip(free_symbols, numbers))
        )
        engine = self._engine
        compiler = lambda routine: Specialised(routine.plain, engine)
        routine = Subcomputation("jit", function, program.outputs, free_symbols, compiler)
        routine.program = program
        return routine

    @cached_property
    def _call(self) -> Evaluator:
        routine = self._routine
        # A branch or a loop reads its own settings when it runs, so a call cannot return before then.
        reads_late = any(True for _ in settings_of(self.traced.program, own=False))

        def run(inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            numbers = tuple(bindings[x] if type(x) is str else resolve(x, bindings) for x in routine.free_symbols)
            outputs = call(*inputs, routine=routine, numbers=numbers)
            if reads_late and outputs and isinstance(array := outputs[0]._array, Placeholder):
                array.wait(raising=False)
            return outputs

        return self._recovery.guarded(run) if self._recovery else run

    def _recorded(self, inputs: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        outputs = self._call(inputs, bindings)
        replay.write_back(self.traced, inputs, outputs)
        return outputs


class Specialised:
    """A function of tensors and numbers that reads nothing else that can change. Its floats are inputs too.

    The tensors that it writes to share no memory with the others.
    """

    def __init__(self, f: Callable[[Sequence[Tensor], Sequence[Any]], Tree], engine: str = "fused") -> None:
        self._f, self._engine = f, engine
        self._cache: dict[Hashable, Callable[[Sequence[Tensor], Sequence[Any]], Tree]] = {}
        self._lock = fork_safe_lock()

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[Any] = ()) -> Tree:
        if innermost.get() is not None and any(each.inlines_calls for each in active_transforms()):
            return self._f(tensors, numbers)
        sizes = [float if type(each) is float else structure(each) for each in numbers]
        key = (layouts.context(), *[each._layout or layouts.noted(each) for each in tensors], *sizes)
        return (self._cache.get(key) or self._compile(key, tensors, numbers))(tensors, numbers)

    def _compile(
        self, key: Hashable, tensors: Sequence[Tensor], numbers: Sequence[Any]
    ) -> Callable[[Sequence[Tensor], Sequence[Any]], Tree]:
        given = [Parameter("a number that changes") if type(each) is float else each for each in numbers]

        def prepare(trace: Trace) -> Callable[[], Tree]:
            made = [trace.argument(Spec(x.shape, x.dtype), x.device, x._traits, x._array.strides) for x in tensors]
            return lambda: self._f(made, given)

        with self._lock:
            if key in self._cache:
                return self._cache[key]
            traced = trace_function(prepare, engine=self._engine)
            captured, floats = traced.captured, [(n, x) for n, x in enumerate(given) if type(x) is Parameter]
            run, results = Compiled(traced, captured, self._engine).run, replay.rebuilder(traced)
            # A value that a tape saved becomes contiguous if a write moves it.
            saved = [(x, layouts.layout_of(x)) for x in captured if x._is_read_only]

            def function(tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Tree:
                if saved and not all(layouts.has(*pair) for pair in saved):
                    self._cache.pop(key, None)
                    return self(tensors, numbers)
                inputs, bindings = [*tensors, *captured], {parameter: numbers[place] for place, parameter in floats}
                return results(inputs, run(inputs, bindings), bindings)

            self._cache[key] = function
            if len(self._cache) > MOST_SIGNATURES:
                del self._cache[next(iter(self._cache))]
            return function
