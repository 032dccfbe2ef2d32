"""Builds torch's sparse tensors from a coalesced matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .pattern import Orientation

BLOCK_LAYOUTS = (torch.sparse_bsr, torch.sparse_bsc)
BY_COLUMNS = (torch.sparse_csc, torch.sparse_bsc)
_SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, *BY_COLUMNS, *BLOCK_LAYOUTS)


def check_layout(layout: torch.layout, blocksize: Sequence[int] | None, shape: torch.Size) -> None:
    if layout not in (torch.strided, *_SPARSE_LAYOUTS):
        raise NotImplementedError(f"SparseMatrix.to_torch: {layout} is not supported")
    if blocksize is None:
        return
    if layout not in BLOCK_LAYOUTS:
        raise ValueError(f"SparseMatrix.to_torch: {layout} has no blocks; leave out blocksize")
    if len(blocksize) != 2 or any(b < 1 or n % b for n, b in zip(shape, blocksize, strict=True)):
        raise ValueError(
            f"SparseMatrix.to_torch: blocksize is {list(blocksize)}; it must be two sizes that "
            f"divide the shape, {list(shape)}"
        )


def to_layout(
    lines: Orientation,
    values: Tensor,
    shape: torch.Size,
    layout: torch.layout,
    blocksize: Sequence[int] | None,
) -> Tensor:
    """`lines` are the rows or, for a layout by columns, the columns; `values` follow them."""
    if layout == torch.sparse_coo:
        indices = torch.stack([lines.entry_rows(), lines.col.long()])
        return torch.sparse_coo_tensor(
            indices, values, shape, device=values.device, is_coalesced=True, check_invariants=False
        )
    # Copies, since the tensor's owner may change its indices in place.
    compressed, plain = (t.to(torch.int64, copy=True) for t in (lines.crow, lines.col))
    if layout in BLOCK_LAYOUTS:
        step = -1 if layout in BY_COLUMNS else 1
        compressed, plain, values = _in_blocks(
            lines, values, shape[::step], tuple(blocksize or (1, 1))[::step]
        )
        values = values.mT.contiguous() if layout in BY_COLUMNS else values
    return compressed_tensor((compressed, plain), values, shape, layout)


def compressed_tensor(indices: Any, values: Tensor, shape: Any, layout: torch.layout) -> Tensor:
    options: Any = {"layout": layout, "device": values.device, "check_invariants": False}
    return torch.sparse_compressed_tensor(indices[0], indices[1], values, shape, **options)


def _in_blocks(
    rows: Orientation, values: Tensor, shape: Sequence[int], blocksize: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    host, (height, width) = rows.to("cpu"), blocksize
    row, col, per_row = host.entry_rows(), host.col.long(), max(shape[1] // width, 1)
    keys, block = (row // height * per_row + col // width).unique(return_inverse=True)
    crow = torch.searchsorted(keys, torch.arange(shape[0] // height + 1, device="cpu") * per_row)
    places = ((block * height + row % height) * width + col % width).to(values.device)
    blocks = values.new_zeros(len(keys) * height * width).index_copy(0, places, values)
    return crow.to(values.device), (keys % per_row).to(values.device), blocks.view(-1, *blocksize)
