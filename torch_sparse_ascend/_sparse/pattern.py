"""The checked pattern of a SparseMatrix. It is made of tensors, so that a graph can take it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.axes import needs_split, on_shards
from .._core.modes import outside_inference_mode
from .._core.torch_private import index_select
from .entry_ops import entry_axes, entry_places, to_entry_order

INT32_LIMIT = 2**31 - 1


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

    def entry_rows(self) -> Tensor:
        return entry_places(self.crow, self.col, 1, 0)

    def in_csr_order(self, values: Tensor) -> Tensor:
        if self.order is not None and needs_split(values):
            return on_shards("SparseMatrix", self.in_csr_order, entry_axes, values=values)
        return values if self.order is None else index_select(values, -1, self.order)


class SortedOrientation(Orientation):
    """One whose columns are known to increase strictly along each row."""


class Pattern(NamedTuple):
    """The same entries twice, so that the transpose, which every gradient needs, costs nothing."""

    rows: Orientation
    columns: Orientation

    def shape(self) -> tuple[int, int]:
        return self.rows.crow.shape[0] - 1, self.columns.crow.shape[0] - 1

    def transposed(self) -> "Pattern":
        return Pattern(self.columns, self.rows)

    def to(self, device: torch.device | str) -> "Pattern":
        return Pattern(self.rows.to(device), self.columns.to(device))

    def unpacked(self) -> "Pattern":
        """For other values than those that were packed."""
        return Pattern(self.rows.unpacked(), self.columns.unpacked())

    def encoded(self) -> list[Tensor | None]:
        """The list that an op takes, which csrc/sparse/index_lists.h decodes."""
        return [*self.rows, *self.columns]

    def has_repeats(self) -> bool:
        return SortedOrientation not in (type(self.rows), type(self.columns))

    def in_row_major_order(self) -> "Pattern":
        """The pattern, whose rows are sorted, with its entries numbered along them."""
        rows, columns = self.rows, self.columns
        if rows.order is None:
            return self if rows.packed is None else self.unpacked()
        with outside_inference_mode():
            numbers = torch.arange(rows.col.shape[0], dtype=rows.col.dtype, device=rows.col.device)
            order = columns.in_csr_order(to_entry_order(numbers, rows.order))
        first = SortedOrientation(rows.crow, rows.col)
        return Pattern(first, type(columns)(columns.crow, columns.col, order))

    def check_int32(self, op: str) -> None:
        if self.rows.col.dtype != torch.int32:
            raise NotImplementedError(
                f"{op}: a matrix has shape {list(self.shape())} and {len(self.rows.col)} entries; "
                f"each number must be below {INT32_LIMIT}"
            )


def decoded(arrays: Sequence[Any], index: int = 0) -> Pattern:
    """One of the patterns that an op was given in a list. It forgets whether it is sorted."""
    own = arrays[8 * index : 8 * index + 8]
    return Pattern(Orientation._make(own[:4]), Orientation._make(own[4:]))
