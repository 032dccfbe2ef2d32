"""The two ops that move a matrix's entries: their rules, and their form on accelerators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients
from .._core.axes import VECTORS, Axes, batch_then, whole
from .._core.batching import map_over_first_axis
from .._core.declaration import declare, declare_without_rules
from .._core.dtypes import rounding_once
from .._core.native import library, ops
from .._core.torch_private import index_select

entry_places, _sum_at = ops._entry_places.default, ops._sum_at.default


def sum_at(values: Tensor, places: Tensor, shape: Sequence[int], repeats: bool) -> Tensor:
    """Adds up values, [*, n], by their places in the flattened shape."""
    if not repeats:
        return _sum_at(values, places, shape, False)
    return rounding_once(lambda wide: _sum_at(wide, places, shape, True), values.dtype, values)


def to_entry_order(in_csr_order: Tensor, order: Tensor | None) -> Tensor:
    return in_csr_order if order is None else sum_at(in_csr_order, order, order.shape, False)


def _places_on_accelerator(crow: Tensor, col: Tensor, row_step: int, column_step: int) -> Tensor:
    places = torch.repeat_interleave(crow.diff().long(), output_size=col.shape[0]).mul_(row_step)
    return places.add_(col.long() * column_step) if column_step else places


def _sum_on_accelerator(
    values: Tensor, places: Tensor, shape: Sequence[int], repeats: bool
) -> Tensor:
    """Repeats cannot go through index_add, whose atomics would add them in no fixed order."""
    (*batch, n), size = values.shape, math.prod(shape)
    if not repeats:
        sums = values.new_zeros(*batch, size).index_add_(-1, places, values)
    elif values.device.type == "npu":
        # On an NPU index_put has atomics too. But the sums are those of the columns of a matrix
        # that has one value in each row.
        crow = torch.arange(n + 1, dtype=places.dtype, device=places.device)
        with torch.autocast("npu", enabled=False):
            sums = ops.spmv(crow, places, values, (n, size), values.new_ones(n), transpose=True)
    else:
        sums = values.new_zeros(size, *batch).index_put_((places,), values.movedim(-1, 0), True)
        sums = sums.movedim(0, -1).contiguous()
    # Autograd forbids writing to a view that a custom node returns.
    return sums.view(*batch, *shape).detach()


class _SumAt(Derivatives):
    def __init__(
        self, _: Tensor, values: Tensor, places: Tensor, shape: Any, repeats: bool
    ) -> None:
        self.shape, self.repeats, self.saved = shape, repeats, (places,)

    def backward(self, grad: Tensor, needed: Any, places: Tensor) -> Gradients:
        flat = grad.reshape(*grad.shape[: -len(self.shape)], math.prod(self.shape))
        return {"values": index_select(flat, -1, places)}

    def jvp(self, tangents: Any, places: Tensor) -> Tensor:
        return _sum_at(tangents.values, places, self.shape, self.repeats)


def entry_axes(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    """For a call that moves values, [*, nnz], into [*, *shape], or else into another order."""
    return {"values": VECTORS}, batch_then(
        *whole(len(given["shape"]))
    ) if "shape" in given else VECTORS


for _device in ("CUDA", "PrivateUse1"):
    library.impl(entry_places, _places_on_accelerator, _device)
    library.impl(_sum_at, _sum_on_accelerator, _device)
_map = map_over_first_axis(values=1)
declare(
    _sum_at, derivatives=_SumAt, vmap=_map, autocast=None, axes=entry_axes, title="SparseMatrix"
)
declare_without_rules(entry_places)
