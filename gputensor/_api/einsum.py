"""Einstein summation, as views, sums and matrix products."""

from __future__ import annotations

import itertools
import math
import operator
import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from .._core import dtypes
from .._core.dtypes import DTypeLike
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, folds, products, views
from .conversion import converted
from .operands import beside, device_of

# A letter names an axis. The axes that an ellipsis stands for are numbered from its end: -1, -2 and so on.
Label: TypeAlias = str | int
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    values: Tensor
    labels: tuple[Label, ...]

    def arranged(self, *groups: Sequence[Label]) -> Tensor:
        order = tuple(self.labels.index(label) for group in groups for label in group)
        return self.values if order == tuple(sorted(order)) else views.permute_dims(self.values, axes=order)


def _spelled(sublist: Iterable[SupportsIndex | EllipsisType]) -> str:
    places = [entry if entry is ... else operator.index(entry) for entry in sublist]
    if not all(place is ... or 0 <= place < len(_LETTERS) for place in places):
        raise ValueError(f"einsum: the subscripts in a list must be from 0 to {len(_LETTERS) - 1}, got {places}")
    return "".join("..." if place is ... else _LETTERS[place] for place in places)


def _parsed(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[str], str | None]:
    """The operands, the subscripts of each, and those of the result if they are given."""
    if len(arguments) < 2:
        raise ValueError("einsum: expected subscripts and at least one operand")
    if not isinstance(arguments[0], str):
        inputs = [_spelled(sublist) for sublist in arguments[1::2]]
        return arguments[:-1:2], inputs, _spelled(arguments[-1]) if len(arguments) % 2 else None
    left, arrow, right = arguments[0].replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(arguments) - 1:
        raise ValueError(f"einsum: {arguments[0]!r} is for {len(inputs)} operands, and {len(arguments) - 1} were given")
    return arguments[1:], inputs, right if arrow else None


def _labels(subscripts: str, hidden: int) -> tuple[Label, ...]:
    """One label for each axis, where an ellipsis stands for `hidden` of them."""
    before, ellipsis, after = subscripts.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"einsum: subscripts are letters and at most one '...', not {subscripts!r}")
    return (*before, *range(-hidden if ellipsis else 0, 0), *after)


def _term(x: Tensor, subscripts: str) -> _Term:
    """An operand with its labels. A repeated one takes the diagonal."""
    term = _Term(x, _labels(subscripts, x.ndim - len(subscripts.replace("...", ""))))
    if len(term.labels) != x.ndim:
        raise ValueError(f"einsum: the subscripts {subscripts!r} do not fit an operand of shape {x.shape}")
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(term.labels) if label == repeated[0]][:2]
        if term.values.shape[pair[0]] != term.values.shape[pair[1]]:
            raise ValueError(f"einsum: the axes {repeated[0]!r} of {subscripts!r} differ in size, in shape {x.shape}")
        others = [axis for axis in range(term.values.ndim) if axis not in pair]
        diagonal = views.diagonal(views.permute_dims(term.values, axes=(*others, *pair)))
        term = _Term(diagonal, (*[term.labels[axis] for axis in others], repeated[0]))
    return term


def _sizes(terms: Sequence[_Term]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.values.shape):
            if same(sizes.get(label, 1), 1):
                sizes[label] = size
            elif not (same(size, 1) or same(size, sizes[label])):
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"einsum: sizes {sizes[label]} and {size} of {name!r} cannot be broadcast together")
    return sizes


def _result_labels(inputs: Sequence[str], output: str | None, known: Collection[Label]) -> tuple[Label, ...]:
    if output is None:
        counts = Counter("".join(inputs))
        output = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    hidden = sum(isinstance(label, int) for label in known)
    labels = _labels(output, hidden)
    if hidden and "..." not in output:
        raise ValueError(f"einsum: the result {output!r} needs a '...' for the axes that the operands' stands for")
    if len(set(labels)) < len(labels) or not set(labels) <= set(known):
        raise ValueError(f"einsum: each subscript of the result {output!r} must occur once there, and in an operand")
    return labels


def _unbroadcast(term: _Term, sizes: dict[Label, int]) -> _Term:
    """Without the axes of length 1 that other operands stretch, since the term is constant along those."""
    labels = tuple(label for label, size in zip(term.labels, term.values.shape) if same(size, sizes[label]))
    return _Term(views.reshaped(term.values, tuple(sizes[label] for label in labels)), labels)


def _summed(term: _Term, needed: Collection[Label]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    values = folds.total(term.values, axes=axes, dtype=term.values.dtype) if axes else term.values
    return _Term(values, tuple(label for label in term.labels if label in needed))


def _contracted(a: _Term, b: _Term, needed: Collection[Label], sizes: dict[Label, int]) -> _Term:
    stack = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def merged(term: _Term, *groups: list[Label]) -> Tensor:
        shape = [sizes[label] for label in stack] + [math.prod(sizes[label] for label in group) for group in groups]
        return views.reshaped(term.arranged(stack, *groups), tuple(shape))

    left, right = merged(a, rows, inner), merged(b, inner, columns)
    labels = (*stack, *rows, *columns)
    product = products.product(left, right) if inner else left * right
    return _Term(views.reshaped(product, tuple(sizes[label] for label in labels)), labels)


def _combined(terms: list[_Term], output: Sequence[Label], sizes: dict[Label, int]) -> _Term:
    """Contracts a pair at a time: of those that share an axis, the one that frees the most memory."""

    def needed(*places: int) -> set[Label]:
        return set(output).union(*[term.labels for place, term in enumerate(terms) if place not in places])

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (terms[place] for place in pair)
        every = {*a.labels, *b.labels}
        growth = math.prod(sizes[label] for label in every & needed(*pair)) - a.values.size - b.values.size
        return set(a.labels).isdisjoint(b.labels), growth, math.prod(sizes[label] for label in every)

    terms = [_summed(term, needed(place)) for place, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[first] = _contracted(terms[first], terms[second], needed(first, second), sizes)
        del terms[second]
    return terms[0]


def einsum(*operands: Any, dtype: DTypeLike = None, optimize: object = False) -> Tensor:
    """Sums products of the operands over the subscripts that the result lacks, as in `einsum("ij,jk->ik", a, b)`.

    Without `->` the result has the subscripts that occur once, in alphabetical order. `...` stands for any other
    axes, and axes of length 1 broadcast. Lists of integers may serve as subscripts: `einsum(a, [0, 1], [1])`.
    One operand with nothing to sum gives a view.

    Args:
        dtype: That of the arithmetic and the result. By default, the operands' common one.
        optimize: Accepted for NumPy's sake. Pairs of operands are always contracted in a greedy order.
    """
    given, inputs, output = _parsed(operands)
    device = device_of(*given)
    tensors = [beside("einsum", x, device) for x in given]
    dtype = dtypes.result_type(x.dtype for x in tensors) if dtype is None else dtypes.as_dtype(dtype)
    terms = [_term(converted(x, dtype), subscripts) for x, subscripts in zip(tensors, inputs)]
    sizes = _sizes(terms)
    labels = _result_labels(inputs, output, sizes)
    if len(terms) == 1 and len(labels) == len(sizes) > 0:
        return views.alias(terms[0].arranged(labels))
    wide = [_Term(basic.cast(term.values, dtypes.widened(dtype)), term.labels) for term in terms]
    final = _combined([_unbroadcast(term, sizes) for term in wide], labels, sizes)
    result = final.arranged(labels)
    if result is not final.values or not labels:  # in C order, and never the 0-d operand itself
        result = basic.copy(result)
    return basic.cast(result, dtype)._mark_scalar()
