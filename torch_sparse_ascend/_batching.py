"""Helpers for ops whose batch axes come first and broadcast, as in `torch.matmul`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def can_broadcast(first: Sequence[int], second: Sequence[int]) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return not any(a != b and a != 1 and b != 1 for a, b in pairs)


def check_batches(op: str, name: str, own: Sequence[int], others: Sequence[int]) -> None:
    """For plain arithmetic, whose own error would name neither the op nor the argument."""
    if not can_broadcast(own, others):
        raise ValueError(
            f"{op}: {name} has batch axes {list(own)}; they must broadcast with the other "
            f"arguments', {list(others)}"
        )


def map_over_first_axis(*operands: tuple[Tensor | None, int | None, int]) -> list[Tensor | None]:
    """For a vmap rule: takes (tensor, mapped axis, own axes) and makes that axis the first one."""
    rank = max(t.dim() - (axis is not None) - own for t, axis, own in operands if t is not None)

    def move(tensor: Tensor | None, axis: int | None, own: int) -> Tensor | None:
        if tensor is None or axis is None:
            return tensor
        if tensor.dim() <= own:
            raise ValueError(f"vmap: an argument has {tensor.dim() - 1} axes; it needs {own}")
        return tensor.movedim(axis, 0)[(slice(None), *(None,) * (rank + own + 1 - tensor.dim()))]

    return [move(*operand) for operand in operands]


def map_sparse_operator(
    op: Callable[..., Tensor], axes: Sequence[int | None], values: Tensor, x: Tensor, *plan: Any
) -> tuple[Tensor, int]:
    """The vmap rule of an op on values, [*, nnz], and on x, which is one vector or [*, k, n]."""
    refuse_mapped_pattern(axes[2:])
    is_vector = x.dim() - (axes[1] is not None) == 1
    x = x.unsqueeze(-1) if is_vector else x
    out = op(*map_over_first_axis((values, axes[0], 1), (x, axes[1], 2)), *plan)
    return out.squeeze(-1) if is_vector else out, 0


def refuse_mapped_pattern(axes: Sequence[int | None]) -> None:
    if any(axis is not None for axis in axes):
        raise NotImplementedError("vmap: crow and col cannot be mapped; a batch has one pattern")


def fold_shared_axes(batch: Sequence[int], left: Tensor, right: Tensor) -> list[Tensor]:
    """Prepares `left @ right.mT`, summed down to the batch shape `batch`, as a single product.

    The axes to be summed join the last one, so that no batch of results is ever formed.
    """
    if left.dim() == right.dim() == 2 or left.shape[:-2] == right.shape[:-2] == batch:
        return [left, right]
    full = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2], tuple(batch))
    padded = (1,) * (len(full) - len(batch)) + tuple(batch)
    shared = [axis for axis, size in enumerate(padded) if size == 1]
    last = list(range(-len(shared), 0))

    def fold(tensor: Tensor) -> Tensor:
        moved = tensor.expand(*full, -1, -1).movedim(shared, [axis - 1 for axis in last])
        return moved.reshape(*batch, tensor.shape[-2], math.prod(moved.shape[-1 - len(shared) :]))

    return [fold(left), fold(right)]
