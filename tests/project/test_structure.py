"""What `lint-imports` does not see: circles inside a layer, and the types that users' programs are checked against."""

import ast
import re

import grimp
from mypy import api

import gputensor as gt

from ..support import ROOT


def test_circles_of_imports_are_small():
    graph = grimp.build_graph("gputensor", cache_dir=None)
    for module in graph.modules:
        circle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module) | {module}
        assert len(circle) <= 8 and len({name.split(".")[1:2] == [] or name.split(".")[1] for name in circle}) == 1


def test_the_declared_methods_are_those_that_a_tensor_has():
    (declared,) = (x for x in ast.parse((ROOT / "gputensor/_core/methods.pyi").read_text()).body if hasattr(x, "bases"))
    names = {x.name for x in declared.body if isinstance(x, ast.FunctionDef)}
    names |= {x.id for x in ast.walk(declared) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    public = {name for name in vars(gt.Tensor) if not name.startswith("_")} - {
        "shape",
        "dtype",
        "ndim",
        "size",
        "device",
    }
    assert public <= names <= set(vars(gt.Tensor))


PROGRAM = """
import gputensor as gt

def loss(w: gt.Tensor, x: gt.Tensor) -> gt.Tensor:
    return ((w @ x - 1) ** 2).sum(axis=0)

class Model:
    @gt.jit
    def step(self, x: gt.Tensor) -> gt.Tensor:
        return -x.T

w = gt.ones(3)
value: gt.Tensor = gt.jit(loss)(w, x=w) + Model().step(w)
gt.jit(gt.grad(loss))(w, w)
gt.jit(loss)(w)  # wrong
gt.jit(loss).explain(w)  # wrong
text: str = gt.jit(loss)(w, w)  # wrong
gt.grad(loss)(w)  # wrong
gt.value_and_grad(loss)(w, w, w)  # wrong
gt.jacobian(loss)(w)  # wrong
gt.hessian(loss)(w, y=w)  # wrong
gt.custom_gradient(lambda x: (x, lambda g: g))()  # wrong
w.summ()  # wrong
"""


def test_mypy_sees_through_the_transforms(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (program := tmp_path / "program.py").write_text(PROGRAM)
    report = api.run(["--follow-imports=silent", str(program)])[0]
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"program.py:(\d+): error", report)} == wrong, report
