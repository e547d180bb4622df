"""Whole programs, written as users write them.

Each is a function of `jit` that builds fresh state, decorates what a user would decorate, calls it several times, and
returns the results and the final state. `python -m tests.jit.corpus` reports on them all.
"""

import inspect

from tests.jit.corpus import data_analysis, idioms, machine_learning, numerical_methods, simulations

PROGRAMS = {
    name: function
    for module in (simulations, machine_learning, numerical_methods, data_analysis, idioms)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("jit",)
}
