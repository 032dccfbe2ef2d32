"""Sums and products of sparse matrices: the analysis of the patterns, and then the values."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import check_batches
from .._core.dtypes import floating_like, solve_dtype, widened
from .._core.modes import outside_inference_mode
from .arithmetic_ops import (
    SumPlaces,
    add_op,
    multiply_entries,
    sum_pattern,
    transposed_product_pattern,
)
from .construction import pattern_from_coo, pattern_from_sorted
from .entry_ops import sum_at
from .pattern import INT32_LIMIT, Orientation, Pattern, SortedOrientation
from .product_ops import matrix_product_op

# Six arrays have an element for each entry while a product is built; one may be complex.
_BYTES_PER_ENTRY = 32
# On an accelerator the analysis of a product lists every multiplication, in about 24 bytes each.
_ALWAYS_LISTED, _LISTED_PER_ENTRY = 2**26, 16


def check_operands(op: str, a: Tensor, b: Tensor) -> None:
    if a.device != b.device:
        raise ValueError(f"{op}: a is on {a.device} but b is on {b.device}; move one with .to")


def matched(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return floating_like(a, b), floating_like(b, a)


def check_summands(a: Tensor, b: Tensor) -> None:
    if a.dtype != b.dtype and solve_dtype(a) != solve_dtype(b):
        raise TypeError(
            f"SparseMatrix sum: b has dtype {b.dtype} but a has {a.dtype}; they must have one "
            "dtype, so convert one with .to(dtype)"
        )
    if a.dim() > 1:
        check_batches("SparseMatrix sum", "b", b.shape[:-1], a.shape[:-1])


class SumAnalysis(NamedTuple):
    pattern: Pattern
    places: SumPlaces
    repeats: bool

    def apply(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        if b is None:
            return sum_at(a, self.places.of_a, self.places.col.shape, self.repeats)
        a, b = matched(a, b)
        check_summands(a, b)
        # Under autocast the dtypes may differ, if one operand comes from a product.
        a, b = (a, b) if a.dtype == b.dtype else (widened(a), widened(b))
        return add_op(a, b, list(self.places), self.repeats)


def analyse_sum(a: Pattern, b: Pattern | None = None) -> SumAnalysis:
    """Without `b`, this coalesces `a`."""
    (rows, columns), device = a.shape(), a.rows.col.device
    if b is not None and b.shape() != (rows, columns):
        raise ValueError(
            f"SparseMatrix sum: the matrices have shapes {[rows, columns]} and "
            f"{list(b.shape())}; they must be equal"
        )
    with outside_inference_mode():
        first = a.rows.to("cpu")
        second = b.rows.to("cpu") if b is not None else _without_entries(first)
        is_wide = max(rows, columns, first.col.shape[0] + second.col.shape[0]) >= INT32_LIMIT
        arguments: list[Any] = []
        for side in (first, second):
            arguments += (
                [t if t is None else t.long() for t in side.arrays()] if is_wide else side.arrays()
            )
            arguments.append(isinstance(side, SortedOrientation))
        crow, col, sources, places_a, places_b = sum_pattern(*arguments)
        repeats = a.has_repeats() or (b is not None and b.has_repeats())
        # One pattern often holds the other, and is then the pattern of the sum, transpose and all.
        whole = [
            pattern
            for pattern in (() if b is None or torch.compiler.is_compiling() else (a, b))
            if isinstance(pattern.rows, SortedOrientation) and pattern.rows.col.shape == col.shape
        ]
        result = (
            whole[0].in_row_major_order()
            if whole
            else pattern_from_sorted(crow, col, columns, device)
        )
        sources = sources if device.type == "cpu" and b is not None else None
        places = SumPlaces(result.rows.col, places_a.to(device), places_b.to(device), sources)
        return SumAnalysis(result, places, repeats)


def _without_entries(like: Orientation) -> Orientation:
    return SortedOrientation(torch.zeros_like(like.crow), like.col.new_empty(0))


class ProductAnalysis(NamedTuple):
    pattern: Pattern
    of_a: Pattern
    of_b: Pattern

    def apply(self, a: Tensor, b: Tensor) -> Tensor:
        return multiply_entries(*matched(a, b), self.of_a, self.of_b, self.pattern)


class ListedProduct(NamedTuple):
    """The analysis for an accelerator, which makes a product of two products with vectors.

    The first hands each multiplication its entry of a. The second has those as its values, and
    multiplies them by the entries of b as it adds them up.
    """

    pattern: Pattern
    spread: Pattern
    collect: Pattern

    def apply(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = matched(a, b)
        ones = a.new_ones(self.spread.rows.col.shape)
        factors = matrix_product_op(ones, a, self.spread.encoded(), None, "spmv")
        return matrix_product_op(factors, b, self.collect.encoded(), None, "spmv")


@outside_inference_mode()
def analyse_product(a: Pattern, b: Pattern) -> ProductAnalysis | ListedProduct:
    (rows, inner), (b_rows, columns), device = a.shape(), b.shape(), a.rows.col.device
    if inner != b_rows:
        raise ValueError(
            f"SparseMatrix product: the matrices have shapes {[rows, inner]} and "
            f"{[b_rows, columns]}; the first needs a column for each row of the second"
        )
    a.check_int32("SparseMatrix product")
    b.check_int32("SparseMatrix product")
    a, b = a.to("cpu"), b.to("cpu")

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min(INT32_LIMIT - 1, memory // _BYTES_PER_ENTRY)
    # The op transposes its result in order to sort it, so it is asked for B^T A^T.
    crow, col = transposed_product_pattern(
        b.columns.crow, b.columns.col, a.columns.crow, a.columns.col, rows, limit
    )
    if crow is None:
        raise ValueError(
            f"SparseMatrix product: the {rows} by {columns} result takes "
            f"{_count_multiplications(a, b):,} multiplications and has more than {limit:,} "
            "entries, the most that this machine can index and hold; apply one factor at a time"
        )
    pattern = pattern_from_sorted(crow, col, columns, device)
    if device.type == "cpu":
        return ProductAnalysis(pattern, a, b)
    return ListedProduct(pattern, *_list_multiplications(a, b, Orientation(crow, col), device))


def _count_multiplications(a: Pattern, b: Pattern) -> int:
    return int((a.columns.crow.diff().long() * b.rows.crow.diff()).sum())


def _list_multiplications(
    a: Pattern, b: Pattern, c: Orientation, device: torch.device
) -> list[Pattern]:
    count, sizes = _count_multiplications(a, b), [len(side.col) for side in (a.rows, b.rows, c)]
    limit = max(_ALWAYS_LISTED, _LISTED_PER_ENTRY * sum(sizes))
    if count > limit:
        raise ValueError(
            f"SparseMatrix product: {count:,} multiplications give {sizes[2]:,} entries. On "
            f"{device.type} each is listed, and the limit is {limit:,}; multiply on the CPU"
        )
    left, right = a.rows, b.rows
    lengths = right.crow.diff().long()[left.col]
    p = torch.repeat_interleave(lengths, output_size=count)
    q = (
        torch.arange(count, device="cpu")
        + (right.crow[left.col] - (lengths.cumsum(0) - lengths))[p]
    )
    columns = b.shape()[1]
    entries = torch.searchsorted(
        c.entry_rows() * columns + c.col, left.entry_rows()[p] * columns + right.col[q]
    )
    entries, by_entry = entries.sort(stable=True)
    p, q = (
        i[by_entry] if side.order is None else side.order[i[by_entry]].long()
        for i, side in ((p, left), (q, right))
    )
    patterns = (
        pattern_from_coo(torch.arange(count, device="cpu"), p, (count, sizes[0])),
        pattern_from_coo(entries, q, (sizes[2], sizes[1])),
    )
    return [pattern.to(device) for pattern in patterns]
