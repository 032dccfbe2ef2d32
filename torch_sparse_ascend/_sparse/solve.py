"""The analysis of a sparse triangular solve, and the solve that it then allows."""

from typing import NamedTuple

from torch import Tensor

from .._core.arguments import check_tensor
from .._core.dtypes import floating_like, rounding_once, solve_dtype
from .._core.modes import outside_inference_mode
from .arithmetic import SumAnalysis, analyse_sum
from .pattern import Orientation, Pattern, SortedOrientation
from .solve_ops import Schedule, find_levels, solve_op

_NO_SCHEDULE = Schedule()


class SolveAnalysis(NamedTuple):
    upper: bool
    unit: bool
    own: Schedule
    of_transpose: Schedule
    coalescing: SumAnalysis | None  # if entries repeat

    def apply(self, values: Tensor, b: Tensor, transpose: bool = False) -> Tensor:
        check_tensor("solve_triangular", "b", b)
        own, other, coalescing = self.own, self.of_transpose, self.coalescing
        rest = [*other, *own] if transpose else [*own, *other], self.upper != transpose, self.unit
        values = floating_like(values, b)
        # The op refuses dtypes that differ, and must see them before they are widened.
        if coalescing is None or solve_dtype(values) != solve_dtype(b):
            return solve_op(values, b, *rest)
        return rounding_once(
            lambda values, b: solve_op(coalescing.apply(values), b, *rest),
            solve_dtype(b),
            values,
            b,
        )


def analyse_solve(
    pattern: Pattern, upper: bool, unit: bool, *, is_repeated: bool, needs_transpose: bool
) -> SolveAnalysis:
    rows, columns = pattern.shape()
    if rows != columns:
        raise ValueError(
            f"solve_triangular: the matrix has shape {[rows, columns]}; it must be square"
        )
    pattern.check_int32("solve_triangular")
    coalescing = analyse_sum(pattern) if pattern.has_repeats() else None
    pattern = pattern if coalescing is None else coalescing.pattern
    purpose = "accelerator" if not pattern.rows.col.is_cpu else "repeats" if is_repeated else "once"
    own = _schedule(pattern.rows, upper, unit, purpose)
    other = (
        _schedule(pattern.columns, not upper, unit, purpose) if needs_transpose else _NO_SCHEDULE
    )
    return SolveAnalysis(upper, unit, own, other, coalescing)


def _schedule(side: Orientation, upper: bool, unit: bool, purpose: str) -> Schedule:
    is_sorted = isinstance(side, SortedOrientation)
    if purpose == "once" and is_sorted:
        # Sorted rows are already in an order that can be solved.
        return Schedule(None, None, side.crow, side.col, side.order)
    with outside_inference_mode():
        arrays = find_levels(*side.to("cpu").arrays(), is_sorted, upper, unit, purpose)
        return Schedule(*[array.to(side.col.device) for array in arrays])
