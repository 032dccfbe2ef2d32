"""Checks the indices that a SparseMatrix is built from, and transposes them, on the host."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.axes import gathered
from .._core.modes import outside_inference_mode
from .._core.native import ops
from .pattern import INT32_LIMIT, Orientation, Pattern, SortedOrientation

_SIZE_LIMIT = 2**60


def check_size(size: Sequence[int]) -> tuple[int, int]:
    if not hasattr(size, "__len__") or not all(hasattr(n, "__int__") for n in size):
        raise TypeError(f"SparseMatrix: size is {size!r}; it must be [rows, columns]")
    if len(size) != 2 or min(size) < 0 or any(n % 1 != 0 for n in size):
        raise ValueError(f"SparseMatrix: size is {list(size)}; it must be [rows, columns]")
    if max(size) >= _SIZE_LIMIT:
        raise ValueError(
            f"SparseMatrix: size is {list(size)}; the analysis keeps an offset for each row and "
            "column, so both must be below 2^60"
        )
    return int(size[0]), int(size[1])


def _check_indices(base: int, **given: Any) -> torch.device:
    """Takes the two arrays of a pattern, and returns their device."""
    if base not in (0, 1):
        raise ValueError(f"SparseMatrix: index_base is {base}; it must be 0 or 1")
    for name, indices in given.items():
        if not isinstance(indices, Tensor) or indices.dtype not in (torch.int32, torch.int64):
            kind = indices.dtype if isinstance(indices, Tensor) else type(indices).__name__
            raise TypeError(
                f"SparseMatrix: {name} is {kind}; it must be an int32 or int64 tensor, such as "
                f"torch.as_tensor({name}, dtype=torch.int64)"
            )
    (first_name, first), (second_name, second) = given.items()
    if first.device != second.device:
        raise ValueError(
            f"SparseMatrix: {first_name} is on {first.device} but {second_name} is on "
            f"{second.device}; they must be on one device"
        )
    return first.device


def _on_host(indices: Tensor, base: int) -> Tensor:
    indices = gathered(indices).cpu()
    return indices - base if base else indices


def _pattern_on_meta(size: tuple[int, int], nnz: int) -> Pattern:
    """On the meta device, indices have no values to check or analyse."""
    dtype = torch.int32 if max(*size, nnz) < INT32_LIMIT else torch.int64
    rows, columns = (
        Orientation(*(torch.empty(n, dtype=dtype, device="meta") for n in (lines + 1, nnz, nnz)))
        for lines in size
    )
    return Pattern(rows, columns)


def check_range(name: str, indices: Tensor, allowed: range, base: int = 0) -> None:
    """The message adds `base` back to the indices."""
    if indices.numel() and not all(extreme.item() in allowed for extreme in indices.aminmax()):
        first = int(((indices < allowed.start) | (indices >= allowed.stop)).nonzero()[0])
        raise ValueError(
            f"{name}[{first}] is {indices[first] + base}; it must be in "
            f"[{allowed.start + base}, {allowed.stop + base})"
        )


def _with_transpose(rows: Orientation, columns: int, device: torch.device) -> Pattern:
    crow_t, col_t, order_t = ops._transpose_pattern(rows.crow, rows.col, columns)
    crow, col = (
        indices.to(crow_t.dtype, copy=True).contiguous() for indices in (rows.crow, rows.col)
    )
    order = None if rows.order is None else rows.order.to(crow_t.dtype)
    order_t = order_t if order is None else order.index_select(0, order_t)
    # The transpose comes out in order, so it is sorted unless an entry repeats.
    is_sorted = ops._has_sorted_rows.default(crow, col)
    is_unique = is_sorted or ops._has_sorted_rows.default(crow_t, col_t)
    first = (SortedOrientation if is_sorted else Orientation)(crow, col, order)
    second = (SortedOrientation if is_unique else Orientation)(crow_t, col_t, order_t)
    return Pattern(first, second).to(device)


def pattern_from_sorted(crow: Tensor, col: Tensor, columns: int, device: torch.device) -> Pattern:
    """For a coalesced pattern that the analysis made, and that therefore needs no copy."""
    transposed = SortedOrientation(*ops._transpose_pattern.default(crow, col, columns))
    if col.dtype != transposed.col.dtype:
        crow, col = crow.int(), col.int()
    return Pattern(SortedOrientation(crow, col), transposed).to(device)


@outside_inference_mode()
def pattern_from_csr(
    crow: Tensor, col: Tensor, size: Sequence[int], base: int = 0, order: Tensor | None = None
) -> Pattern:
    size, device = check_size(size), _check_indices(base, crow=crow, col=col)
    if crow.shape != (size[0] + 1,):
        raise ValueError(
            f"SparseMatrix: crow has shape {list(crow.shape)}; for {size[0]} rows it must be "
            f"[{size[0] + 1}]"
        )
    if col.is_meta:
        return _pattern_on_meta(size, col.numel())
    if order is not None:
        _check_indices(base, col=col, order=order)
        order = order.cpu().contiguous()
        if not torch.equal(order.sort().values.long(), torch.arange(col.numel(), device="cpu")):
            raise ValueError("SparseMatrix: the stored entry order is not a permutation")
    rows = Orientation(_on_host(crow, base), _on_host(col, base), order)
    try:
        return _with_transpose(rows, size[1], device)
    except ValueError as error:
        if base:
            raise ValueError(f"{error} (all after subtracting index_base={base})") from None
        raise


@outside_inference_mode()
def pattern_from_coo(row: Tensor, col: Tensor, size: Sequence[int], base: int = 0) -> Pattern:
    size, device = check_size(size), _check_indices(base, row=row, col=col)
    if row.dim() != 1 or row.shape != col.shape:
        raise ValueError(
            f"SparseMatrix: row has shape {list(row.shape)} and col {list(col.shape)}; "
            "both must be [nnz]"
        )
    if col.is_meta:
        return _pattern_on_meta(size, len(col))
    host = {"row": _on_host(row, base), "col": _on_host(col, base)}
    for (name, indices), limit in zip(host.items(), size, strict=True):
        check_range(f"SparseMatrix: {name}", indices, range(limit), base)

    # Transposing one row whose columns are `row` sorts the entries by row.
    row, col = host.values()
    crow, _, order = ops._transpose_pattern(row.new_tensor([0, len(row)]), row, size[0])
    crow = crow.long() if col.dtype == torch.int64 else crow
    col = col.to(crow.dtype)
    if (row[1:] >= row[:-1]).all():
        return _with_transpose(Orientation(crow, col), size[1], device)
    return _with_transpose(Orientation(crow, col.index_select(0, order), order), size[1], device)


@outside_inference_mode()
def pack(pattern: Pattern, values: Tensor) -> Pattern:
    def packed(own: Orientation, other: Orientation) -> Orientation:
        in_order = own.in_csr_order(gathered(values.detach()))
        return own._replace(packed=ops._pack(own.crow, own.col, in_order, len(other.crow) - 1))

    return Pattern(packed(*pattern), packed(*pattern.transposed()))
