"""Sums and products of sparse matrices: the analysis of the patterns, and then the values."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._autocast import solve_dtype, widened
from ._batching import check_batches
from ._native import ops
from ._scalars import floating_like, is_floating
from ._sparse_entries import sum_at
from ._sparse_pattern import (
    INT32_LIMIT,
    Orientation,
    Plan,
    SortedOrientation,
    check_int32,
    entry_rows,
    has_no_repeats,
    in_row_major_order,
    outside_inference_mode,
    plan_coo,
    plan_sorted,
    shape_of,
)

# Six arrays have an element for each entry while a product is built; one may be complex.
_BYTES_PER_ENTRY = 32
# On an accelerator a product's plan lists every multiplication, in about 24 bytes each.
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


class Sum(NamedTuple):
    plan: Plan
    places: tuple[Tensor, Tensor]
    repeats: bool
    # For the CPU's kernel, which takes no repeated entries.
    sources: Tensor | None

    def apply(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        shape = self.plan[0].col.shape
        if b is None:
            return sum_at(a, self.places[0], shape, self.repeats)
        a, b = matched(a, b)
        check_summands(a, b)
        if a.dtype != b.dtype:
            # Under autocast one may come from a product.
            a, b = widened(a), widened(b)
        if self.sources is not None and is_floating(a):
            total: Tensor = ops._add_entries.default(a, b, self.sources, *self.places)
            return total
        first, second = (
            sum_at(widened(v), p, shape, self.repeats)
            for v, p in zip((a, b), self.places, strict=True)
        )
        return (first + second).to(a.dtype)


def analyse_sum(a: Plan, b: Plan | None = None) -> Sum:
    """Without `b`, this coalesces `a`."""
    (rows, columns), device = shape_of(a), a[0].col.device
    if b is not None and shape_of(b) != (rows, columns):
        raise ValueError(
            f"SparseMatrix sum: the matrices have shapes {[rows, columns]} and "
            f"{list(shape_of(b))}; they must be equal"
        )
    with outside_inference_mode():
        first = a[0].to("cpu")
        if b is None:
            second: Orientation = SortedOrientation(
                first.crow.new_zeros(rows + 1), first.col.new_empty(0)
            )
        else:
            second = b[0].to("cpu")
        is_wide = max(rows, columns, first.col.shape[0] + second.col.shape[0]) >= INT32_LIMIT
        arguments: list[Any] = []
        for side in (first, second):
            arguments += (
                [t if t is None else t.long() for t in side.arrays()] if is_wide else side.arrays()
            )
            arguments.append(isinstance(side, SortedOrientation))
        crow, col, sources, places_a, places_b = ops._sum_pattern.default(*arguments)
        repeats = not has_no_repeats(a) or (b is not None and not has_no_repeats(b))
        has_kernel = b is not None and device.type == "cpu" and not is_wide and not repeats
        # One pattern often holds the other, and then its analysis serves.
        whole = [
            plan
            for plan in (() if b is None or torch.compiler.is_compiling() else (a, b))
            if isinstance(plan[0], SortedOrientation) and plan[0].col.shape == col.shape
        ]
        return Sum(
            in_row_major_order(whole[0]) if whole else plan_sorted(crow, col, columns, device),
            (places_a.to(device), places_b.to(device)),
            repeats,
            sources if has_kernel else None,
        )


class Product(NamedTuple):
    plan: Plan
    # The six orientations that the CPU's kernel takes.
    patterns: tuple[Tensor | None, ...]

    def apply(self, a: Tensor, b: Tensor) -> Tensor:
        values: Tensor = ops._sampled_product.default(*matched(a, b), *self.patterns)
        return values


class ListedProduct(NamedTuple):
    """Two products with vectors: one spreads a over the multiplications, and one sums those."""

    plan: Plan
    spread: Plan
    collect: Plan

    def apply(self, a: Tensor, b: Tensor) -> Tensor:
        def times(plan: Plan, values: Tensor, x: Tensor) -> Tensor:
            out: Tensor = ops._planned_spmm.default(values, x.unsqueeze(-1), *plan[0], *plan[1])
            return out.squeeze(-1)

        a, b = matched(a, b)
        return times(self.collect, times(self.spread, a.new_ones(self.spread[0].col.shape), a), b)


@outside_inference_mode()
def analyse_product(a: Plan, b: Plan) -> Product | ListedProduct:
    (rows, inner), (b_rows, columns), device = shape_of(a), shape_of(b), a[0].col.device
    if inner != b_rows:
        raise ValueError(
            f"SparseMatrix product: the matrices have shapes {[rows, inner]} and "
            f"{[b_rows, columns]}; the first needs a column for each row of the second"
        )
    check_int32("SparseMatrix product", a, b)
    a, b = (a[0].to("cpu"), a[1].to("cpu")), (b[0].to("cpu"), b[1].to("cpu"))

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = min(INT32_LIMIT - 1, memory // _BYTES_PER_ENTRY)
    # The product is the transpose of B^T A^T.
    crow, col = ops._transposed_product_pattern.default(
        b[1].crow, b[1].col, a[1].crow, a[1].col, rows, limit
    )
    if crow is None:
        raise ValueError(
            f"SparseMatrix product: the {rows} by {columns} result takes "
            f"{_count_multiplications(a, b):,} multiplications and has more than {limit:,} "
            "entries, the most that this machine can index and hold; apply one factor at a time"
        )
    plan = plan_sorted(crow, col, columns, device)
    if device.type == "cpu":
        return Product(plan, tuple(array for side in (*a, *b, *plan) for array in side.arrays()))
    return ListedProduct(plan, *_list_multiplications(a, b, Orientation(crow, col), device))


def _count_multiplications(a: Plan, b: Plan) -> int:
    return int((a[1].crow.diff().long() * b[0].crow.diff()).sum())


def _list_multiplications(a: Plan, b: Plan, c: Orientation, device: torch.device) -> list[Plan]:
    count, sizes = _count_multiplications(a, b), [len(side.col) for side in (a[0], b[0], c)]
    limit = max(_ALWAYS_LISTED, _LISTED_PER_ENTRY * sum(sizes))
    if count > limit:
        raise ValueError(
            f"SparseMatrix product: {count:,} multiplications give {sizes[2]:,} entries. On "
            f"{device.type} each is listed, and the limit is {limit:,}; multiply on the CPU"
        )
    left, right = a[0], b[0]
    lengths = right.crow.diff().long()[left.col]
    p = torch.repeat_interleave(lengths, output_size=count)
    q = (
        torch.arange(count, device="cpu")
        + (right.crow[left.col] - (lengths.cumsum(0) - lengths))[p]
    )
    columns = shape_of(b)[1]
    entries = torch.searchsorted(
        entry_rows(c) * columns + c.col, entry_rows(left)[p] * columns + right.col[q]
    )
    entries, by_entry = entries.sort(stable=True)
    p, q = (
        i[by_entry] if side.order is None else side.order[i[by_entry]].long()
        for i, side in ((p, left), (q, right))
    )
    plans = (
        plan_coo(torch.arange(count, device="cpu"), p, (count, sizes[0])),
        plan_coo(entries, q, (sizes[2], sizes[1])),
    )
    return [(plan[0].to(device), plan[1].to(device)) for plan in plans]
