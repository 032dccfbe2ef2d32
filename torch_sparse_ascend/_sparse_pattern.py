"""The analysis behind a SparseMatrix. It runs once, on the host, and its results are tensors."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._native import ops
from ._sharded_ops import map_entries
from ._sharding import gathered, needs_split
from ._sparse_entries import entry_places, to_entry_order
from ._versions import index_select

INT32_LIMIT = 2**31 - 1
_SIZE_LIMIT = 2**60


class Orientation(NamedTuple):
    """A matrix, or its transpose, as checked CSR arrays."""

    crow: Tensor
    col: Tensor
    # Entry p has the value values[order[p]]. None stands for the identity.
    order: Tensor | None = None
    packed: Tensor | None = None

    def to(self, device: torch.device | str) -> "Orientation":
        """Leaves the packed form behind, which is particular to a device."""
        if device == self.col.device or (device == "cpu" and self.col.is_cpu):
            return self.unpacked()
        with outside_inference_mode():
            order = None if self.order is None else self.order.to(device)
            return type(self)(self.crow.to(device), self.col.to(device), order)

    def arrays(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self.crow, self.col, self.order

    def unpacked(self) -> "Orientation":
        return self if self.packed is None else type(self)(*self.arrays())

    def in_csr_order(self, values: Tensor) -> Tensor:
        if self.order is not None and needs_split(values):
            return map_entries(self.in_csr_order, values)
        return values if self.order is None else index_select(values, -1, self.order)


class SortedOrientation(Orientation):
    """One whose columns are known to increase strictly along each row."""


Plan = tuple[Orientation, Orientation]


def shape_of(plan: Plan) -> tuple[int, int]:
    return plan[0].crow.shape[0] - 1, plan[1].crow.shape[0] - 1


def unpacked(plan: Plan) -> Plan:
    return plan[0].unpacked(), plan[1].unpacked()


def entry_rows(side: Orientation) -> Tensor:
    rows: Tensor = entry_places(side.crow, side.col, 1, 0)
    return rows


def has_no_repeats(plan: Plan) -> bool:
    return isinstance(plan[0], SortedOrientation) or isinstance(plan[1], SortedOrientation)


def in_row_major_order(plan: Plan) -> Plan:
    """The pattern, whose rows are sorted, with its entries numbered along them."""
    rows, columns = unpacked(plan)
    if rows.order is None:
        return rows, columns
    with outside_inference_mode():
        numbers = torch.arange(rows.col.shape[0], dtype=rows.col.dtype, device=rows.col.device)
        places = to_entry_order(numbers, rows.order)
        return SortedOrientation(rows.crow, rows.col), type(columns)(
            columns.crow, columns.col, columns.in_csr_order(places)
        )


def check_int32(op: str, *plans: Plan) -> None:
    for plan in plans:
        if plan[0].col.dtype != torch.int32:
            raise NotImplementedError(
                f"{op}: a matrix has shape {list(shape_of(plan))} and {len(plan[0].col)} entries; "
                f"each number must be below {INT32_LIMIT}"
            )


@contextlib.contextmanager
def outside_inference_mode() -> Iterator[None]:
    """Tensors made in inference mode could never be saved for a backward pass."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        yield
        return
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield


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
    device: torch.device = first.device
    return device


def _on_host(indices: Tensor, base: int) -> Tensor:
    indices = gathered(indices).cpu()
    return indices - base if base else indices


def _plan_on_meta(size: tuple[int, int], nnz: int) -> Plan:
    """There indices have no values to check or analyse."""
    dtype = torch.int32 if max(*size, nnz) < INT32_LIMIT else torch.int64
    rows, columns = (
        Orientation(*(torch.empty(n, dtype=dtype, device="meta") for n in (lines + 1, nnz, nnz)))
        for lines in size
    )
    return rows, columns


def check_range(name: str, indices: Tensor, allowed: range, base: int = 0) -> None:
    """The message adds `base` back to the indices."""
    if indices.numel() and not all(extreme.item() in allowed for extreme in indices.aminmax()):
        first = int(((indices < allowed.start) | (indices >= allowed.stop)).nonzero()[0])
        raise ValueError(
            f"{name}[{first}] is {indices[first] + base}; it must be in "
            f"[{allowed.start + base}, {allowed.stop + base})"
        )


def _with_transpose(rows: Orientation, columns: int, device: torch.device) -> Plan:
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
    return first.to(device), second.to(device)


def plan_sorted(crow: Tensor, col: Tensor, columns: int, device: torch.device) -> Plan:
    """For a coalesced pattern that the analysis made, and that therefore needs no copy."""
    transposed = SortedOrientation(*ops._transpose_pattern.default(crow, col, columns))
    if col.dtype != transposed.col.dtype:
        crow, col = crow.int(), col.int()
    return SortedOrientation(crow, col).to(device), transposed.to(device)


@outside_inference_mode()
def plan_csr(
    crow: Tensor, col: Tensor, size: Sequence[int], base: int = 0, order: Tensor | None = None
) -> Plan:
    size, device = check_size(size), _check_indices(base, crow=crow, col=col)
    if crow.shape != (size[0] + 1,):
        raise ValueError(
            f"SparseMatrix: crow has shape {list(crow.shape)}; for {size[0]} rows it must be "
            f"[{size[0] + 1}]"
        )
    if col.is_meta:
        return _plan_on_meta(size, col.numel())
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
def plan_coo(row: Tensor, col: Tensor, size: Sequence[int], base: int = 0) -> Plan:
    size, device = check_size(size), _check_indices(base, row=row, col=col)
    if row.dim() != 1 or row.shape != col.shape:
        raise ValueError(
            f"SparseMatrix: row has shape {list(row.shape)} and col {list(col.shape)}; "
            "both must be [nnz]"
        )
    if col.is_meta:
        return _plan_on_meta(size, len(col))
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
def pack(plan: Plan, values: Tensor) -> Plan:
    def packed(own: Orientation, other: Orientation) -> Orientation:
        in_order = own.in_csr_order(gathered(values.detach()))
        return own._replace(packed=ops._pack(own.crow, own.col, in_order, len(other.crow) - 1))

    return packed(*plan), packed(*reversed(plan))
