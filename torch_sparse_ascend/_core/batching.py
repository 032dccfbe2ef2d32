"""Helpers for ops whose batch axes come first and broadcast, as in `torch.matmul`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .declaration import VmapRule
from .torch_private import Op


def map_over_first_axis(vector: str = "", **own_axes: int) -> VmapRule:
    """The vmap rule of an op whose named operands have batch axes and then so many of their own.

    The operand `vector` may instead be one vector, which stands for a matrix of one column, or of
    one row if the op has `left=False`.
    """

    def rule(op: Op, given: dict[str, Any], mapped: dict[str, Any]) -> tuple[Tensor, int]:
        # A list of indices has a list of axes.
        others = [axes for name, axes in mapped.items() if name not in own_axes]
        if any(a is not None for axes in others for a in (axes if type(axes) is list else [axes])):
            raise NotImplementedError(
                "vmap: crow and col cannot be mapped; a batch has one pattern"
            )
        operands = {name: given[name] for name in own_axes if given.get(name) is not None}
        for name, tensor in operands.items():
            operands[name] = (
                tensor[None] if mapped[name] is None else tensor.movedim(mapped[name], 0)
            )
        is_vector = vector != "" and operands[vector].dim() == 2
        vector_axis = -1 if given.get("left", True) else -2
        if is_vector:
            operands[vector] = operands[vector].unsqueeze(vector_axis)
        batches = {name: tensor.dim() - own_axes[name] for name, tensor in operands.items()}
        for name, batch in batches.items():
            if batch < 1:
                raise ValueError(
                    f"vmap: {name} has {operands[name].dim() - 1} axes; it needs {own_axes[name]}"
                )
            given[name] = operands[name][(slice(None), *(None,) * (max(batches.values()) - batch))]
        return op(**given).squeeze(vector_axis) if is_vector else op(**given), 0

    return rule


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
