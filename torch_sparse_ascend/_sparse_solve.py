"""The sparse triangular solve: its analysis, and its derivative, vmap and autocast rules.

For x = T^-1 b, with g its gradient: grad b = T^-H g, and grad T = -(grad b) x^H at the triangle.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._autocast import promote_halves, register_autocast, solve_dtype, widened
from ._autograd import (
    MaybeTensors,
    add_all,
    conjugated,
    may_be_differentiated,
    register_derivatives,
)
from ._batching import fold_shared_axes, map_over_first_axis
from ._native import library, ops
from ._scalars import check_tensor
from ._sparse_arithmetic import Sum, analyse_sum
from ._sparse_plan import (
    Orientation,
    Plan,
    SortedOrientation,
    check_int32,
    has_no_repeats,
    outside_inference_mode,
    shape_of,
)

_solve = ops._scheduled_solve.default

# Enough rows for a few lines of a grid to overlap, and few enough to stay in the CPU's cache.
_CPU_BLOCK_ROWS = 2048


class Schedule(NamedTuple):
    """Described in csrc/sparse_solve.h."""

    rows: Tensor
    levels: Tensor
    crow: Tensor
    col: Tensor
    order: Tensor


class Solve(NamedTuple):
    unit: bool
    # Of the triangle and of its transpose.
    schedules: tuple[Sequence[Tensor | None], Sequence[Tensor | None]]
    coalescing: Sum | None

    def apply(self, values: Tensor, b: Tensor, transpose: bool = False) -> Tensor:
        check_tensor("solve_triangular", "b", b)
        own, other = self.schedules[:: -1 if transpose else 1]
        dtype = solve_dtype(b)
        if self.coalescing is not None and solve_dtype(values) == dtype:
            # Half types round once, at the end.
            values, b = self.coalescing.apply(widened(values)), widened(b)
        x: Tensor = _solve(values, b, self.unit, *own, *other)
        return x if self.coalescing is None else x.to(dtype)


@outside_inference_mode()
def analyse_solve(plan: Plan, upper: bool, unit: bool, *, repeats: bool, both_ways: bool) -> Solve:
    """On the CPU, levels pay only if the solve `repeats`. A backward pass needs `both_ways`."""
    rows, columns = shape_of(plan)
    if rows != columns:
        raise ValueError(
            f"solve_triangular: the matrix has shape {[rows, columns]}; it must be square"
        )
    check_int32("solve_triangular", plan)
    coalescing = None if has_no_repeats(plan) else analyse_sum(plan)
    plan = plan if coalescing is None else coalescing.plan
    device = plan[0].col.device
    block_rows = rows + 1 if device.type != "cpu" else _CPU_BLOCK_ROWS if repeats else 1

    def schedule(side: Orientation, upper: bool) -> Schedule:
        is_sorted = isinstance(side, SortedOrientation)
        arrays = ops._schedule_solve.default(
            *side.to("cpu")[:3], is_sorted, upper, unit, block_rows
        )
        return Schedule(*(arrays if side.col.is_cpu else (array.to(device) for array in arrays)))

    own = schedule(plan[0], upper)
    return Solve(
        unit, (own, schedule(plan[1], not upper) if both_ways else (None,) * 5), coalescing
    )


def solve_once(plan: Plan, values: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    is_plain = type(b) is Tensor and not may_be_differentiated(values, b)
    if (
        is_plain
        and isinstance(plan[0], SortedOrientation)
        and plan[0].col.dtype == torch.int32
        and values.is_cpu
        and b.is_cpu
        and values.dim() == b.dim() == 1
        and shape_of(plan) == (len(b), len(b))
        and values.dtype == b.dtype
        and (b.is_floating_point() or b.is_complex())
    ):
        x: Tensor = ops._substitute.default(widened(values), widened(b), *plan[0][:3], upper, unit)
        return x if x.dtype == b.dtype else x.to(solve_dtype(b))
    return analyse_solve(plan, upper, unit, repeats=False, both_ways=not is_plain).apply(values, b)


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
        grad_values = entries.new_zeros(values.shape).index_add(-1, own.order, entries)
        return grad_values, self.as_given(adjoint)

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        values, x, own = saved[0], self.as_matrix(saved[1]), Schedule(*saved[2:7])
        terms = [] if tangents[1] is None else [self.as_matrix(tangents[1])]
        if tangents[0] is not None:
            entries, size = tangents[0].index_select(-1, own.order), (x.shape[-2],) * 2
            product = ops.spmm.default(own.crow, own.col, entries, size, x, alpha=-1)
            terms.append(torch.zeros_like(product).index_add(-2, own.rows, product))
        return self.as_given(_solve(values, add_all(terms), self.unit, *saved[2:]))


def _rows_at(matrix: Tensor, rows: Tensor) -> Tensor:
    # torch selects from a 1-D tensor many times faster than from one column.
    is_column = matrix.dim() == 2 and matrix.shape[1] == 1
    return (
        matrix[:, 0].index_select(0, rows)[:, None] if is_column else matrix.index_select(-2, rows)
    )


def _map_solve(_: Any, axes: Sequence[Any], values: Tensor, b: Tensor, *plan: Any) -> Any:
    is_vector = b.dim() - (axes[1] is not None) == 1
    b = b.unsqueeze(-1) if is_vector else b
    x = _solve(*map_over_first_axis((values, axes[0], 1), (b, axes[1], 2)), *plan)
    return x.squeeze(-1) if is_vector else x, 0


register_derivatives(_solve, _SolveDerivatives)
torch.library.register_vmap(_solve, _map_solve, lib=library)
register_autocast(_solve, promote_halves)
