"""The sparse triangular solve and its rules.

For x = T^-1 b, with g its gradient: grad b = T^-H g, and grad T = -(grad b) x^H at the triangle.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients, add_all, conj, conjugated
from .._core.axes import VECTORS, Axes, right_hand_side
from .._core.batching import map_over_first_axis
from .._core.declaration import declare, declare_without_rules
from .._core.dtypes import promote_halves
from .._core.native import ops
from .._core.torch_private import index_select
from .entry_ops import entry_places, sum_at, to_entry_order
from .product_ops import csr_ops, value_gradient

solve_op, find_levels = ops._sparse_solve.default, ops._find_levels.default


class Schedule(NamedTuple):
    """The entries of a triangle in an order in which to solve them: see csrc/sparse/solve_ops.h.

    Without `rows` and `levels`, it is instead the whole matrix, with sorted rows.
    """

    rows: Any = None
    levels: Any = None
    crow: Any = None
    col: Any = None
    order: Any = None


class _Solve(Derivatives):
    def __init__(
        self, x: Tensor, values: Tensor, b: Tensor, schedules: Any, upper: bool, unit: bool
    ) -> None:
        self.own, self.other = Schedule(*schedules[:5]), Schedule(*schedules[5:])
        self.upper, self.unit, self.is_vector, self.saved = upper, unit, b.dim() == 1, (values, x)

    def solve(self, values: Tensor, b: Tensor, transpose: bool) -> Tensor:
        """The op would take a batch of vectors for one matrix, so they go in as columns."""
        schedules = [*self.other, *self.own] if transpose else [*self.own, *self.other]
        as_columns = self.is_vector and b.dim() > 1
        b = b.unsqueeze(-1) if as_columns else b
        x = solve_op(values, b, schedules, self.upper != transpose, self.unit)
        return x.squeeze(-1) if as_columns else x

    def backward(self, grad: Tensor, needed: Any, values: Tensor, x: Tensor) -> Gradients:
        adjoint, own = conjugated(self.solve(values, conj(grad), transpose=True)), self.own
        if not needed.values:
            return {"b": adjoint}
        left = adjoint if own.rows is None else index_select(adjoint, self.row_axis, own.rows)
        entries = value_gradient(own.crow, own.col, values, -left, conj(x), self.is_vector)
        if own.rows is not None:
            return {"values": sum_at(entries, own.order, values.shape[-1:], False), "b": adjoint}
        depth = entry_places(own.crow, own.col, *((-1, 1) if self.upper else (1, -1)))
        entries = entries.masked_fill(depth < int(self.unit), 0)
        return {"values": to_entry_order(entries, own.order), "b": adjoint}

    def jvp(self, tangents: Any, values: Tensor, x: Tensor) -> Tensor:
        own, change = self.own, None
        if tangents.values is not None:
            if own.rows is None:
                arrays = own.crow, own.col, own.order
                own = Schedule(*find_levels(*arrays, True, self.upper, self.unit, "once"))
            entries, m = index_select(tangents.values, -1, own.order), x.shape[self.row_axis]
            op = csr_ops["spmv" if self.is_vector else "spmm"]
            product = op(own.crow, own.col, entries, (m, m), x, alpha=-1)
            change = torch.zeros_like(product).index_add(self.row_axis, own.rows, product)
        return self.solve(values, add_all([tangents.b, change]), transpose=False)

    @property
    def row_axis(self) -> int:
        return -1 if self.is_vector else -2


def _axes(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    axes = right_hand_side(given["b"])
    return {"b": axes, "values": VECTORS}, axes


declare(
    solve_op,
    derivatives=_Solve,
    vmap=map_over_first_axis(values=1, b=2, vector="b"),
    autocast=promote_halves,
    axes=_axes,
    title="solve_triangular",
)
declare_without_rules(find_levels)
