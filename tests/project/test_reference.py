"""Everything public that can be called says what it does, in the project's own words."""

import functools
import importlib
import inspect
import pkgutil
import pydoc
import re

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np


def public_modules(module):
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{found.name}"))


MODULES = {module.__name__: module for module in public_modules(gt)}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("gputensor")


def callables(module):
    """The name and the object of each function and class, and of each method and property of those classes."""
    for name in module.__all__:
        thing = getattr(module, name)
        if callable(thing) and is_ours(thing):
            yield name, thing
        for base in filter(is_ours, thing.__mro__ if inspect.isclass(thing) else ()):
            for member, value in vars(base).items():
                if not member.startswith("_") and (inspect.isroutine(value) or isinstance(value, property)):
                    yield f"{name}.{member}", getattr(thing, member)


def sentences(thing):
    """Those of five words or more: a shorter one may be the only way to say it."""
    found = (re.findall(r"[a-z]+", each) for each in re.split(r"\.\s|\n\n", (thing.__doc__ or "").lower()))
    return {" ".join(words) for words in found if len(words) >= 5}


@pytest.mark.parametrize("module", MODULES)
def test_every_callable_has_a_docstring(module):
    assert MODULES[module].__doc__
    assert [name for name, thing in callables(MODULES[module]) if not (thing.__doc__ or "").strip()] == []


@pytest.mark.parametrize("module", [name for name in MODULES if name.startswith("gputensor.numpy")])
def test_no_docstring_is_numpys(module):
    theirs = importlib.import_module(module.removeprefix("gputensor."))
    for name, ours in callables(MODULES[module]):
        original = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), theirs)
        if original is not None:
            assert ours.__doc__ != original.__doc__, name
            shared = sentences(ours) & sentences(original)
            assert all(each.startswith(name.rpartition(".")[2].replace("_", " ")) for each in shared), (
                name
            )  # a signature


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        (np.add, "`x1 + x2`"),
        (np.sin, "sin(x, /, out=None"),
        (np.float32, "Floats of 32 bits"),
        (np.floating, "cannot be called"),
        (np.mgrid, "`mgrid[0:2"),
        (np.c_, "as columns"),
        (np.savetxt, "a row to a line"),
        (np.random.poisson, "mean `lam`"),
        (np.testing.assert_allclose, "Fails unless"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_help_shows_what_a_factory_wrote(thing, words):
    assert words in pydoc.render_doc(thing, renderer=pydoc.plaintext)


def test_a_borrowed_sentence_is_found():
    def borrower():
        pass

    borrower.__doc__ = "Ours. " + inspect.getdoc(numpy.roll)
    assert sentences(borrower) & sentences(numpy.roll)
