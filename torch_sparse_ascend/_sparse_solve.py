"""The analysis of a sparse triangular solve, and the solve that it then allows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._autocast import HALF_TYPES, solve_dtype, widened
from ._autograd import (
    may_be_differentiated,
)
from ._native import ops
from ._scalars import check_tensor, floating_like
from ._sparse_arithmetic import Sum, analyse_sum
from ._sparse_pattern import (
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
        values = floating_like(values, b)
        own, other = self.schedules[:: -1 if transpose else 1]
        dtype = solve_dtype(b)
        if self.coalescing is not None and solve_dtype(values) == dtype:
            # Half types round once, at the end.
            values, b = self.coalescing.apply(widened(values)), widened(b)
        x: Tensor = _solve(values, b, self.unit, *own, *other)
        return x if self.coalescing is None else x.to(dtype)


@outside_inference_mode()
def analyse_solve(
    plan: Plan, upper: bool, unit: bool, *, is_reused: bool, both_ways: bool
) -> Solve:
    """On the CPU, levels pay only if this `is_reused`. A backward pass needs `both_ways`."""
    rows, columns = shape_of(plan)
    if rows != columns:
        raise ValueError(
            f"solve_triangular: the matrix has shape {[rows, columns]}; it must be square"
        )
    check_int32("solve_triangular", plan)
    coalescing = None if has_no_repeats(plan) else analyse_sum(plan)
    plan = plan if coalescing is None else coalescing.plan
    device = plan[0].col.device
    block_rows = rows + 1 if device.type != "cpu" else _CPU_BLOCK_ROWS if is_reused else 1

    def schedule(side: Orientation, upper: bool) -> Schedule:
        is_sorted = isinstance(side, SortedOrientation)
        arrays = ops._schedule_solve.default(
            *side.to("cpu").arrays(), is_sorted, upper, unit, block_rows
        )
        return Schedule(*(arrays if side.col.is_cpu else (array.to(device) for array in arrays)))

    own = schedule(plan[0], upper)
    return Solve(
        unit, (own, schedule(plan[1], not upper) if both_ways else (None,) * 5), coalescing
    )


def solve_once(plan: Plan, values: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    check_tensor("solve_triangular", "b", b)
    rows, dtype = plan[0], values.dtype
    is_plain = type(b) is Tensor and not may_be_differentiated(values, b)
    if (
        is_plain
        and type(rows) is SortedOrientation
        and rows.col.dtype == torch.int32
        and values.is_cpu
        and b.is_cpu
        and values.dim() == b.dim() == 1
        and rows.crow.numel() == plan[1].crow.numel() == b.numel() + 1
        and b.dtype == dtype
        and (dtype.is_floating_point or dtype.is_complex)
        and (dtype not in HALF_TYPES or solve_dtype(b) == dtype)
    ):
        x: Tensor = ops._substitute.default(values, b, rows.crow, rows.col, rows.order, upper, unit)
        return x
    return analyse_solve(plan, upper, unit, is_reused=False, both_ways=not is_plain).apply(
        values, b
    )
