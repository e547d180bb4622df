"""Prints docs/op-reference.md, from the op records."""

import gputensor as gt

HEAD = """# Op reference

Every function is made of these primitives, and they are what a [graph](graphs.md) or a [file](files.md) holds. Each
runs on the CPU and on CUDA. Their operands have one dtype, apart from conditions (bool) and indices (int64), since the
public functions have already promoted them. `ci/op_reference.py` writes this page from `gputensor.ops.describe`.

| Op | Attributes | Dtypes | Gradient | Meaning |
| --- | --- | --- | --- | --- |"""
GROUPS = {"integers": "integral", "floats": "real floating", "complex": "complex floating"}


def spelled(taken):
    everything, words = gt.ops.describe("copy").dtypes, [dtype.name for dtype in taken]
    for word, kind in GROUPS.items():
        group = [dtype.name for dtype in everything if gt.isdtype(dtype, kind)]
        if set(group) <= set(words):
            words = list(dict.fromkeys(word if each in group else each for each in words))
    return "all" if taken == everything else ", ".join(words)


if __name__ == "__main__":
    print(HEAD)
    for op in map(gt.ops.describe, gt.ops.names()):
        cells = [f"`{op.name}({', '.join(op.inputs)})`", ", ".join(op.attributes), spelled(op.dtypes)]
        doc = op.doc.replace("*", r"\*").replace("|", r"\|")
        print("|", " | ".join([*cells, "yes" if op.gradient else "no", doc]), "|")
