"""The two ops that move a matrix's entries: their rules, and their form on accelerators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._autocast import widened
from ._autograd import MaybeTensors, register_derivatives
from ._batching import refuse_mapped_pattern
from ._native import library, ops
from ._versions import index_select

entry_places, _sum_at = ops._entry_places.default, ops._sum_at.default


def sum_at(values: Tensor, places: Tensor, shape: Sequence[int], repeats: bool) -> Tensor:
    """Adds up values, [*, n], by their places in the flattened shape. Half types round once."""
    total: Tensor = _sum_at(widened(values) if repeats else values, places, shape, repeats)
    return total if total.dtype == values.dtype else total.to(values.dtype)


def to_entry_order(in_csr_order: Tensor, order: Tensor | None) -> Tensor:
    return in_csr_order if order is None else sum_at(in_csr_order, order, order.shape, False)


def _places_on_accelerator(crow: Tensor, col: Tensor, row_step: int, column_step: int) -> Tensor:
    places = torch.repeat_interleave(crow.diff().long(), output_size=col.shape[0]).mul_(row_step)
    return places.add_(col.long() * column_step) if column_step else places


def _sum_on_accelerator(
    values: Tensor, places: Tensor, shape: Sequence[int], repeats: bool
) -> Tensor:
    """index_add uses atomics there, so it would add repeats in no fixed order."""
    (*batch, n), size = values.shape, math.prod(shape)
    if not repeats:
        sums = values.new_zeros(*batch, size).index_add_(-1, places, values)
    elif values.device.type == "npu":
        # Its index_put has atomics too. This sums a matrix's columns.
        crow = torch.arange(n + 1, dtype=places.dtype, device=places.device)
        with torch.autocast("npu", enabled=False):
            sums = ops.spmv(crow, places, values, (n, size), values.new_ones(n), transpose=True)
    else:
        sums = values.new_zeros(size, *batch).index_put_((places,), values.movedim(-1, 0), True)
        sums = sums.movedim(0, -1).contiguous()
    # Autograd forbids writing to a view that a custom node returns.
    return sums.view(*batch, *shape).detach()


class _SumAtDerivatives:
    def __init__(self, values: Tensor, places: Tensor, shape: Sequence[int], repeats: bool) -> None:
        self.shape, self.repeats = shape, repeats

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[1:2]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        flat = grad.reshape(*grad.shape[: -len(self.shape)], math.prod(self.shape))
        return [index_select(flat, -1, saved[0])]

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        total: Tensor = _sum_at(tangents[0], saved[0], self.shape, self.repeats)
        return total


def _map_sum(_: Any, axes: Sequence[Any], values: Tensor, *rest: Any) -> tuple[Tensor, int]:
    refuse_mapped_pattern(axes[1:2])
    return _sum_at(values.movedim(axes[0], 0), *rest), 0


for _device in ("CUDA", "PrivateUse1"):
    library.impl(entry_places, _places_on_accelerator, _device)
    library.impl(_sum_at, _sum_on_accelerator, _device)
register_derivatives(_sum_at, _SumAtDerivatives)
torch.library.register_vmap(_sum_at, _map_sum, lib=library)
