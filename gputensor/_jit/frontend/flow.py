"""The control flow of a function: its loops, the order in which to run its paths, and where its variables are live."""

from __future__ import annotations

import builtins
import functools
import types
from collections import defaultdict

from ..._core.locks import cached_property
from .bytecode import decoded

_ENDINGS = ("jump", "finish", "throw", "refuse")


class Flow:
    """Places are indices into `instructions`."""

    def __init__(self, code: types.CodeType, filename: str) -> None:
        self.instructions = decoded(code, filename)
        self.names = (*code.co_varnames, *(x for x in code.co_cellvars if x not in code.co_varnames), *code.co_freevars)
        jumps_back = any(x.target is not None and x.target <= place for place, x in enumerate(self.instructions))
        # By header, the places from which each loop can turn again. So code that leads to a `break` is outside.
        self.loops: dict[int, set[int]] = self._loops() if jumps_back else {}

    @cached_property
    def _successors(self) -> list[list[int]]:
        return [
            [
                *([x.handler.target] if x.handler else []),
                *([x.target] if x.target is not None else []),
                *[place + 1] * (x.name not in _ENDINGS),
            ]
            for place, x in enumerate(self.instructions)
        ]

    @cached_property
    def _ranks(self) -> dict[int, int]:
        """In reverse postorder, where only the edge that closes a loop leads backwards."""
        finished, seen, stack = [], {0}, [(0, iter(self._successors[0]))]
        while stack:
            if (following := next((each for each in stack[-1][1] if each not in seen), None)) is None:
                finished.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(self._successors[following])))
        return {place: rank for rank, place in enumerate(reversed(finished))}

    def _loops(self) -> dict[int, set[int]]:
        ranks, predecessors, loops = self._ranks, defaultdict(list), {}
        for place in ranks:
            for following in self._successors[place]:
                predecessors[following].append(place)
        for header in ranks:
            if waiting := [place for place in predecessors[header] if ranks[place] >= ranks[header]]:
                loops[header] = body = {header}
                while waiting:
                    if (place := waiting.pop()) not in body:
                        body.add(place)
                        waiting += predecessors[place]
        return loops

    @cached_property
    def order(self) -> dict[int, tuple[int, ...]]:
        """Paths that run in this order meet again as early as they can. A loop ends before what follows it starts."""
        ranks = self._ranks
        return {
            place: (*(ranks[header] for header, body in self.loops.items() if place in body), ranks[place])
            for place in ranks
        }

    def error_after(self, place: int) -> type[Exception] | None:
        """Like what is raised, if every way on from here ends in `raise`."""
        seen, waiting, found = set(), [place], []
        while waiting:
            if (place := waiting.pop()) not in seen:
                seen.add(place)
                name, argument, target, *_ = self.instructions[place]
                if name in ("finish", "suspend", "refuse") or place in self.loops:
                    return None
                waiting += [*([] if target is None else [target]), *[place + 1] * (name not in _ENDINGS)]
                found.append(getattr(builtins, argument, None) if name == "load_global" else argument)
        return next((x for x in found if isinstance(x, type) and issubclass(x, Exception)), RuntimeError)

    @cached_property
    def live(self) -> list[int]:
        """Before each instruction, a bit for each variable whose value may still be read."""
        live, changed = [0] * len(self.instructions), True
        while changed:
            changed = False
            for place in reversed(self._ranks):
                instruction = self.instructions[place]
                bits = functools.reduce(int.__or__, (live[each] for each in self._successors[place]), 0)
                if instruction.name == "store":
                    bits &= ~(1 << instruction.argument)
                elif instruction.name in ("load", "peek"):
                    bits |= 1 << instruction.argument
                elif instruction.name == "load_global" and instruction.argument == "super":
                    bits |= 1 | (1 << self.names.index("__class__") if "__class__" in self.names else 0)
                changed, live[place] = changed or bits != live[place], bits
        return live


flow_of = functools.lru_cache(maxsize=1024)(Flow)
