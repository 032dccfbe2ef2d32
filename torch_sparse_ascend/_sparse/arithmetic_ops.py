"""The values of sums and products of two sparse matrices, and their rules.

For C = A B at a pattern, with G the matrix of g: grad A = G B^H and grad B = A^H G, each at its own
pattern.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients, bilinear_tangent, conjugated
from .._core.axes import VECTORS
from .._core.batching import map_over_first_axis
from .._core.declaration import declare, declare_without_rules
from .._core.dtypes import follow_region
from .._core.native import library, ops
from .._core.torch_private import index_select
from .pattern import Pattern, decoded

add_op, _multiply = ops._add_entries.default, ops._multiply_entries.default
sum_pattern, transposed_product_pattern = (
    ops._sum_pattern.default,
    ops._transposed_product_pattern.default,
)


class SumPlaces(NamedTuple):
    """Where the entries of two operands go among those of their sum, whose columns are `col`."""

    col: Tensor
    of_a: Tensor
    of_b: Tensor
    # For each entry of the sum, one entry of each operand or -1. Only the CPU can use it.
    sources: Tensor | None


def multiply_entries(a: Tensor, b: Tensor, of_a: Pattern, of_b: Pattern, result: Pattern) -> Tensor:
    return _multiply(a, b, [*of_a.encoded(), *of_b.encoded(), *result.encoded()])


class _Sum(Derivatives):
    def __init__(self, _: Tensor, a: Tensor, b: Tensor, places: Any, repeats: bool) -> None:
        self.places, self.repeats, self.shapes = SumPlaces(*places), repeats, (a.shape, b.shape)

    def backward(self, grad: Tensor, needed: Any) -> Gradients:
        return {
            "a": index_select(grad, -1, self.places.of_a) if needed.a else None,
            "b": index_select(grad, -1, self.places.of_b) if needed.b else None,
        }

    def jvp(self, tangents: Any) -> Tensor:
        da = tangents.b.new_zeros(self.shapes[0]) if tangents.a is None else tangents.a
        db = da.new_zeros(self.shapes[1]) if tangents.b is None else tangents.b
        return add_op(da, db, list(self.places), self.repeats)


class _Product(Derivatives):
    def __init__(self, _: Tensor, a: Tensor, b: Tensor, patterns: Any) -> None:
        self.patterns, self.saved = patterns, (a, b)

    def backward(self, grad: Tensor, needed: Any, a: Tensor, b: Tensor) -> Gradients:
        (of_a, of_b, of_c), grads = (decoded(self.patterns, i) for i in range(3)), {}
        if needed.a:
            grads["a"] = multiply_entries(grad, conjugated(b), of_c, of_b.transposed(), of_a)
        if needed.b:
            grads["b"] = multiply_entries(conjugated(a), grad, of_a.transposed(), of_c, of_b)
        return grads

    def jvp(self, tangents: Any, a: Tensor, b: Tensor) -> Tensor:
        op = partial(_multiply, patterns=self.patterns)
        return bilinear_tangent(op, a, b, tangents.a, tangents.b)


def _shapes_of_sum_pattern(
    crow: Tensor, col_a: Tensor, _: Any, __: bool, ___: Tensor, col_b: Tensor, *rest: Any
) -> list[Tensor]:
    nnz = torch.library.get_ctx().new_dynamic_size()
    return [crow.new_empty(size) for size in (crow.shape, nnz, (nnz, 2), col_a.shape, col_b.shape)]


_declare = partial(
    declare,
    vmap=map_over_first_axis(a=1, b=1),
    axes=lambda _: ({"a": VECTORS, "b": VECTORS}, VECTORS),
)
_declare(add_op, derivatives=_Sum, autocast=None, title="SparseMatrix sum")
_declare(_multiply, derivatives=_Product, autocast=follow_region, title="SparseMatrix product")
declare_without_rules(sum_pattern, transposed_product_pattern)
# A scalar multiple is coalesced and must compile for any matrix, so this analysis can be traced.
torch.library.register_fake(sum_pattern, _shapes_of_sum_pattern, lib=library)
