"""Derivative, vmap and autocast rules of the sparse triangular solve.

For x = T^-1 b, with g its gradient: grad b = T^-H g, and grad T = -(grad b) x^H at the triangle.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._autocast import promote_halves, register_autocast
from ._autograd import MaybeTensors, add_all, conjugated, register_derivatives
from ._batching import fold_shared_axes, map_sparse_operator
from ._native import library, ops
from ._sparse_entries import sum_at
from ._sparse_solve import Schedule
from ._versions import index_select

_solve = ops._scheduled_solve.default


class _SolveDerivatives:
    def __init__(self, values: Tensor, b: Tensor, unit: bool, *schedules: Any) -> None:
        self.unit, self.is_vector = unit, b.dim() == 1

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[0], output, *args[3:]

    def as_matrix(self, tensor: Tensor) -> Tensor:
        return tensor.unsqueeze(-1) if self.is_vector else tensor

    def as_given(self, tensor: Tensor) -> Tensor:
        return tensor.squeeze(-1) if self.is_vector else tensor

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        values, x, own, other = saved[0], saved[1], Schedule(*saved[2:7]), saved[7:]
        adjoint = _solve(values, self.as_matrix(grad).conj(), self.unit, *other, *own)
        adjoint = conjugated(adjoint)
        if not needed[0]:
            return None, self.as_given(adjoint)
        left = -_rows_at(adjoint, own.rows)
        left, right = fold_shared_axes(values.shape[:-1], left, self.as_matrix(x).conj())
        entries = ops.sddmm.default(own.crow, own.col, left, right.mT)
        grad_values = sum_at(entries, own.order, values.shape[-1:], repeats=False)
        return grad_values, self.as_given(adjoint)

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        values, x, own = saved[0], self.as_matrix(saved[1]), Schedule(*saved[2:7])
        terms = [] if tangents[1] is None else [self.as_matrix(tangents[1])]
        if tangents[0] is not None:
            entries, size = index_select(tangents[0], -1, own.order), (x.shape[-2],) * 2
            product = ops.spmm.default(own.crow, own.col, entries, size, x, alpha=-1)
            terms.append(torch.zeros_like(product).index_add(-2, own.rows, product))
        return self.as_given(_solve(values, add_all(terms), self.unit, *saved[2:]))


def _rows_at(matrix: Tensor, rows: Tensor) -> Tensor:
    # torch selects from a 1-D tensor many times faster than from one column.
    is_column = matrix.dim() == 2 and matrix.shape[1] == 1
    return (
        index_select(matrix[:, 0], 0, rows)[:, None]
        if is_column
        else index_select(matrix, -2, rows)
    )


def _map_solve(_: Any, axes: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    return map_sparse_operator(_solve, axes, *args)


register_derivatives(_solve, _SolveDerivatives)
torch.library.register_vmap(_solve, _map_solve, lib=library)
register_autocast(_solve, promote_halves)
