"""Derivative, vmap and autocast rules of sparse sums and products, and shapes of their analysis.

For C = A B at a pattern, with G the matrix of g: grad A = G B^H and grad B = A^H G, each at its own
pattern.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import follow_region, register_autocast
from ._autograd import MaybeTensors, bilinear_tangent, conjugated, register_derivatives
from ._batching import map_over_first_axis
from ._native import library, ops
from ._versions import Op, index_select

_add, _product = ops._add_entries.default, ops._sampled_product.default


class _SumDerivatives:
    def __init__(self, a: Tensor, b: Tensor, *plan: Tensor) -> None:
        self.shapes = a.shape, b.shape

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[2:]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        return [index_select(grad, -1, saved[1 + i]) if needed[i] else None for i in range(2)]

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        given = next(tangent for tangent in tangents if tangent is not None)
        pairs = zip(tangents, self.shapes, strict=False)
        total: Tensor = _add(*(given.new_zeros(s) if t is None else t for t, s in pairs), *saved)
        return total


class _ProductDerivatives:
    def __init__(self, *args: Any) -> None:
        pass

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        a, at, b, bt, c, ct = (saved[first : first + 3] for first in range(2, 20, 3))
        return (
            _product(grad, conjugated(saved[1]), *c, *ct, *bt, *b, *a, *at) if needed[0] else None,
            _product(conjugated(saved[0]), grad, *at, *a, *c, *ct, *b, *bt) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        return bilinear_tangent(lambda a, b: _product(a, b, *saved[2:]), saved, tangents)


def _map_values(op: Op, _: Any, axes: Sequence[Any], a: Tensor, b: Tensor, *plan: Any) -> Any:
    return op(*map_over_first_axis((a, axes[0], 1), (b, axes[1], 1)), *plan), 0


def _sum_shapes(
    crow: Tensor, col_a: Tensor, _: Any, __: bool, ___: Tensor, col_b: Tensor, *rest: Any
) -> list[Tensor]:
    nnz = torch.library.get_ctx().new_dynamic_size()
    return [
        crow.new_empty(shape) for shape in (crow.shape, nnz, (nnz, 2), col_a.shape, col_b.shape)
    ]


register_derivatives(_add, _SumDerivatives)
register_derivatives(_product, _ProductDerivatives)
for _op in (_add, _product):
    torch.library.register_vmap(_op, partial(_map_values, _op), lib=library)
register_autocast(_product, follow_region)
# A scalar multiple is coalesced, and must compile for any matrix.
torch.library.register_fake(ops._sum_pattern.default, _sum_shapes, lib=library)
