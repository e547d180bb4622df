"""Renders narrow convolutions and pooling, as `StripKernel`s. Each docstring lists the kernel's own words and operands.

A table of terms has the offset of each tap in a group's padded planes.
"""

from __future__ import annotations

from ..._core import dtypes
from ..._core.dtypes import DType
from .instructions import register_type
from .render import MemRef, Pattern, load, word
from .render_strips import Padder, Step, StripKernel, multiply_add, spaced_store

STRIPS = 4  # at a time, so that sums do not wait for each other. The table repeats its last to make a multiple
TAPS = 9  # at a time, in a weight's gradient
_BLOCK = 256  # terms that are added in sequence


def convolve(dtype: DType, padder: Padder, outputs: int, step: int) -> str:
    """Counts `STRIPS` strips of all the `outputs` of a group.

    Words: how many of those a group has, the groups of an image, the terms of a sum, the stride of the result's planes,
    and the step of its strips. Operands: the weight, the result, strips and terms.
    """
    k = StripKernel(dtype, padder, 5, 4)
    (per_group, groups, terms, by_plane, any_step), (weight, result, table, taps) = k.words, k.operands
    zeros, by_output = [k.zero] * (STRIPS * outputs), k.do("mul", terms, dtype.itemsize)
    with k.function.loop("%end", "%begin") as tasks:
        group, first = k.do("udiv", tasks[0], per_group), k.do("urem", tasks[0], per_group)
        count = k.do("min", k.do("sub", per_group, first), k.do("sub", "%end", tasks[0]))
        source, target = k.padded(group), k.at(result, (k.do("mul", group, outputs), by_plane))
        own = k.at(weight, (k.do("mul", k.do("urem", group, groups), outputs), by_output))
        rows = [k.at(own, (output, by_output)) for output in range(outputs)]
        with k.each(k.do("add", first, count), first) as turn:
            strips = k.strips(table, k.do("mul", turn, STRIPS), STRIPS)
            starts = [k.at(source, (strip.source, 1)) for strip in strips]
            with k.function.loop(terms, "0", *zeros) as totals:
                stop = k.do("min", k.do("add", totals[0], _BLOCK), terms)
                with k.function.loop(stop, totals[0], *zeros) as sums:
                    offset, old = word(k.function, taps, sums[0]), iter(sums[1:])
                    values = [k.read(k.at(start, (offset, 1))) for start in starts]
                    factors = (k.read(k.at(row, (sums[0], dtype.itemsize)), None, Pattern.REPEATED) for row in rows)
                    added = [multiply_add(k.lanes, dtype, a, b, next(old)) for b in factors for a in values]
                    sums[:] = k.do("add", sums[0], 1), *added
                totals[:] = stop, *map(k.add, totals[1:], sums[1:])
            for place, total in enumerate(totals[1:]):
                strip = strips[place % STRIPS]
                address = k.at(target, (place // STRIPS, by_plane), (strip.target, 1))
                spaced_store(k.lanes, dtype, address, Step(step, any_step), total, strip.mask)
        tasks[0] = k.do("add", tasks[0], count)
    return k.finish()


def correlate(dtype: DType, padder: Padder) -> str:
    """The gradient of `convolve` for its weight. Counts `TAPS` terms of one output.

    Words: how many of those an output has, the outputs of a group, the groups of an image, the terms, the stride of the
    cotangent's planes, the strips of one, and the images. Operands: the cotangent, the result, strips and terms.
    """
    k = StripKernel(dtype, padder, 7, 4)
    (per_output, outputs, groups, terms, by_plane, count, images), (y, result, table, taps) = k.words, k.operands
    element = register_type(dtype)
    with k.each("%end", "%begin") as task:
        output, block = k.do("udiv", task, per_output), k.do("urem", task, per_output)
        # Terms past the end repeat the last, and store the same value over it.
        numbers = [k.do("min", k.do("add", k.do("mul", block, TAPS), n), k.do("sub", terms, 1)) for n in range(TAPS)]
        offsets = [word(k.function, taps, number) for number in numbers]
        with k.function.loop(images, "0", *[k.zero] * TAPS) as totals:
            plane = k.do("add", k.do("mul", totals[0], k.do("mul", outputs, groups)), output)
            source, slopes = k.padded(k.do("udiv", plane, outputs)), k.at(y, (plane, by_plane))
            with k.function.loop(count, "0", *[k.zero] * TAPS) as parts:
                stop = k.do("min", k.do("add", parts[0], _BLOCK), count)
                with k.function.loop(stop, parts[0], *[k.zero] * TAPS) as sums:
                    (strip,) = k.strips(table, sums[0], 1)
                    start, slope = k.at(source, (strip.source, 1)), k.read(k.at(slopes, (strip.target, 1)), strip.mask)
                    values = (k.read(k.at(start, (offset, 1)), strip.mask) for offset in offsets)
                    added = [multiply_add(k.lanes, dtype, a, slope, total) for a, total in zip(values, sums[1:])]
                    sums[:] = k.do("add", sums[0], 1), *added
                parts[:] = stop, *map(k.add, parts[1:], sums[1:])
            totals[:] = k.do("add", totals[0], 1), *map(k.add, totals[1:], parts[1:])
        name, row = f"llvm.vector.reduce.fadd.v{k.lanes.width}f{8 * dtype.itemsize}", k.do("mul", output, terms)
        for number, total in zip(numbers, totals[1:]):
            value = k.function.call(element, name, (element, "0.0"), (k.vector, total))
            k.function.do(f"store {element} {value}, ptr {k.at(result, (k.do('add', row, number), dtype.itemsize))}")
    return k.finish()


def largest(dtype: DType, padder: Padder, locates: bool) -> str:
    """The largest element of each window, or if it `locates`, that element's number. Counts planes.

    Words: the strips of a plane, the taps, and the stride of the result's planes as if they had `dtype`. Operands: the
    result, strips and terms; and to locate, the numbers of each window's first tap and of its first that is inside,
    and what each tap adds to the former.
    """
    k = StripKernel(dtype, padder, 3, 6 if locates else 3)
    (count, terms, by_plane), (result, table, taps, *numbers) = k.words, k.operands
    lanes, let, lowest, wider = k.lanes, k.function.let, k.fill, 8 // dtype.itemsize if locates else 1
    words, none = lanes.type(dtypes.int64), lanes.splat("i64", "-1")
    with k.each("%end", "%begin") as plane:
        source = k.padded(plane)
        with k.each(count, step=STRIPS) as first:
            strips = k.strips(table, first, STRIPS)
            starts = [k.at(source, (strip.source, 1)) for strip in strips]
            with k.function.loop(
                terms, "0", *[(k.vector, lowest)] * STRIPS, *[(words, none)] * STRIPS * locates
            ) as state:
                offset = word(k.function, taps, state[0])
                step = lanes.splat("i64", word(k.function, numbers[2], state[0])) if locates else ""
                for place, start in enumerate(starts, 1):
                    value = k.read(k.at(start, (offset, 1)))
                    above = let(f"fcmp ogt {k.vector} {value}, {state[place]}")
                    is_nan = let(f"fcmp uno {k.vector} {value}, {value}")
                    wins = let(f"or {lanes.type(dtypes.bool_)} {above}, {is_nan}")
                    state[place] = k.select(wins, value, state[place])
                    if locates:
                        state[STRIPS + place] = k.select(wins, step, state[STRIPS + place], dtypes.int64)
                state[0] = k.do("add", state[0], 1)
            for strip, found in zip(strips, state[-STRIPS:]):
                target = k.at(result, (plane, k.do("mul", by_plane, wider)), (strip.target, wider))
                if locates:
                    tables = (
                        MemRef(dtypes.int64, Pattern.DENSE, k.at(each, (strip.target, wider)), "")
                        for each in numbers[:2]
                    )
                    corner, inside = (load(lanes, each, "0", 0, strip.mask) for each in tables)
                    all_lowest = let(f"icmp eq {words} {found}, {none}")
                    found = k.select(all_lowest, inside, let(f"add {words} {corner}, {found}"), dtypes.int64)
                k.write(target, found, strip.mask, dtypes.int64 if locates else dtype)
    return k.finish()
