"""Periodic systems. In the order 0, m-1, 1, m-2, ... they are plain bands of twice the width.

That holds for every regular matrix, unlike a low-rank correction of the matrix without its corners.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._core.dtypes import rounding_once


def _place_of(index: Tensor, m: int) -> Tensor:
    return torch.minimum(2 * index, 2 * (m - index) - 1)


def _take(tensor: Tensor, axis: int, index: Tensor) -> Tensor:
    if axis < tensor.dim() - 1:
        return tensor.index_select(axis, index)
    # Along the last axis, index_select runs on one thread.
    return tensor.gather(axis, index.expand(tensor.shape))


def fold(vector: Tensor, axis: int) -> Tensor:
    m = vector.shape[axis]
    place = torch.arange(m, device=vector.device)
    return _take(vector, axis, torch.where(place % 2 == 0, place // 2, m - 1 - place // 2))


def unfold(vector: Tensor, axis: int) -> Tensor:
    m = vector.shape[axis]
    return _take(vector, axis, _place_of(torch.arange(m, device=vector.device), m))


def _folded_slots(k: int, m: int, device: torch.device) -> Tensor:
    """Where each slot of the stacked bands lies among the stacked, folded ones."""
    row = torch.arange(m, device=device)
    column = (row + torch.arange(-k, k + 1, device=device)[:, None]) % max(m, 1)
    return ((_place_of(column, m) - _place_of(row, m) + 2 * k) * m + _place_of(row, m)).reshape(-1)


def fold_bands(bands: Sequence[Tensor]) -> list[Tensor]:
    """Takes and gives [m, *batch]. Wrapped slots that coincide add."""
    k, m, device = len(bands) // 2, bands[0].shape[0], bands[0].device
    full = torch.broadcast_tensors(*bands)
    batch, slots = full[0].shape[1:], (4 * k + 1) * m
    entries = torch.cat([*full, full[0].new_zeros(1, *batch)])
    slot = _folded_slots(k, m, device)
    if m <= 2 * k:
        # No two slots of one band coincide, so the order of each sum is fixed on every device.
        folded = entries.new_zeros(slots, *batch)
        for band, places in zip(full, slot.view(2 * k + 1, m).unbind(), strict=True):
            folded = folded.index_add(0, places, band)
    else:
        # With nothing to add, gathering is several times faster. The last entry is the zero.
        source = slot.new_full((slots,), slot.shape[0])
        folded = entries.index_select(
            0, source.scatter(0, slot, torch.arange(slot.shape[0], device=device))
        )
    return list(folded.reshape(4 * k + 1, m, *batch).unbind())


def unfold_bands(bands: Sequence[Tensor]) -> list[Tensor]:
    """Bands that fold to these. Where slots coincide, the lowest band gets their sum."""
    k, (m, *batch) = len(bands) // 4, bands[0].shape
    slots = _folded_slots(k, m, bands[0].device)
    unfolded = torch.cat(list(bands)).index_select(0, slots).view(2 * k + 1, m, *batch)
    unfolded[m:] = 0
    # These are for a file, and a DTensor that starts inside its memory cannot be saved.
    return [band.clone() for band in unfolded]


def wrap_around(bands: Sequence[Tensor], x: Tensor, transpose: bool) -> Tensor:
    """The product of a periodic matrix and x, all [m, *batch]."""

    def add_up(x: Tensor) -> Tensor:
        terms = [
            (x * band).roll(offset, 0) if transpose else x.roll(-offset, 0) * band
            for offset, band in enumerate(bands, -(len(bands) // 2))
        ]
        return sum(terms[1:], terms[0])

    return rounding_once(add_up, x.dtype, x)
