"""Prints whether each program, or each one named, is unchanged by `gt.jit`, and whether it compiles whole."""

import functools
import sys

import gputensor as gt
from tests.jit.corpus import PROGRAMS
from tests.jit.observe import difference, identity, observe

names = sys.argv[1:] or list(PROGRAMS)
equal = whole = 0
for name in names:
    plain, jitted, strict = (
        observe(functools.partial(PROGRAMS[name], jit))
        for jit in (identity, gt.jit, functools.partial(gt.jit, strict=True))
    )
    changed = difference(plain, jitted) if plain["raised"] == "nothing" else f"plain run raised {plain['raised']}"
    refused = difference(plain, strict)
    equal += not changed
    whole += not refused
    print(f"{name:32} {'DIFFERS' if changed else 'equal':8} {'not whole' if refused else 'whole'}", flush=True)
    for label, found in ("jit", changed), ("strict", refused):
        if found:
            print(f"    {label}: " + found.removeprefix("raised: plain nothing, jitted ").splitlines()[0])
print(f"Of {len(names)} programs, {equal} are equal and {whole} compile whole")
sys.exit(equal < len(names))
