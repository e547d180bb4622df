"""Moves the bias and the ReLU that follow a matrix product into it, on a device whose products can take them."""

from __future__ import annotations

from collections import defaultdict

from .._backends.local import local_backend
from .._core import dtypes
from .._core.op import View
from .._ir.ir import NUMBER, Node, Program
from .._ops import arithmetic, products, views
from .._ops.relu import relu
from .legalise import is_map, is_row_reduction, unviewed


def fuse_epilogues(program: Program) -> Program:
    users: dict[Node, list[Node | None]] = defaultdict(list, {node: [None] for node in program.outputs})
    stored = set(map(unviewed, program.outputs))  # what has to be in memory, and so would have a kernel of its own
    for node in program.nodes:
        for each in node.inputs:
            users[each].append(node)
            if not (isinstance(node.op, View) or is_map(node) or is_row_reduction(node)):
                stored.add(unviewed(each))

    def product_in(total: Node) -> tuple[Node, Node] | None:
        """The product and the bias, if that is what this sum is and nothing else needs the product."""
        for term, bias in (total.inputs, total.inputs[::-1]) if total.op is arithmetic.add else ():
            product = term.inputs[0] if term.op is views.reshape else term
            if product.op not in (products.matmul, products.matmul_tf32) or len(product.shape) != 2:
                continue
            row = term.shape == total.shape and bias.shape == term.shape[-1:] == product.shape[-1:]
            if row and unviewed(bias).op is not NUMBER and len(users[term]) == len(users[product]) == 1:
                return product, bias
        return None

    new = {node: node for node in program.inputs}
    for node in program.nodes:
        new[node] = node.reading([new[each] for each in node.inputs])
        # In half precision the product would no longer be rounded before the sum.
        if node in stored and local_backend(node.device).fuses_products and node.op in (relu, arithmetic.add):
            total = node.inputs[0] if node.op is relu else node
            exact = node.dtype in (dtypes.float32, dtypes.float64) and (total is node or len(users[total]) == 1)
            if exact and (found := product_in(total)):
                product, bias = found
                operands, tf32 = (*new[product].inputs, new[bias]), product.op is products.matmul_tf32
                fused = product.derive(products.affine, *operands, relu=total is not node, tf32=tf32)
                new[node] = fused if fused.shape == node.shape else node.derive(views.reshape, fused, shape=node.shape)
    return Program(program.inputs, [new[node] for node in program.outputs], new.values())
