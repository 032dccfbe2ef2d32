"""How an op says which of its axes can be split over devices, and the one hook that splits them.

Every axis of an operand has a label, as in einsum. Work is independent along a labelled axis, so
each dimension of a device mesh can split one label.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .modes import is_transformed

# A batch axis, which broadcasts, is numbered from the last one, -1. A named axis has one size in
# all operands. None is an axis that every device needs whole.
Label = int | str | None
# Gives the labels of a tensor that has so many axes.
Axes = Callable[[int], tuple[Label, ...]]
# From a call's arguments by name: the axes of the operands that may be split, and of the results.
# Where operands are sharded differently, the one that is listed first stays in place.
AxesRule = Callable[[dict[str, Any]], tuple[dict[str, Axes], Axes]]


def whole(ndim: int) -> tuple[Label, ...]:
    return (None,) * ndim


def batch_then(*own: Label) -> Axes:
    """[*batch, *own]"""
    return lambda ndim: (*range(len(own) - ndim, 0), *own) if ndim >= len(own) else whole(ndim)


VECTORS, MATRICES = batch_then(None), batch_then(None, None)
COLUMNS, ROWS = batch_then(None, "free"), batch_then("free", None)


def right_hand_side(b: Tensor, left: bool = True) -> Axes:
    """For an operand that is one vector or a batch of matrices, and for the result."""
    return VECTORS if b.dim() == 1 else COLUMNS if left else ROWS


def is_dtensor(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def gathered(tensor: Any) -> Tensor:
    return tensor.full_tensor() if is_dtensor(tensor) else tensor


def needs_split(*arguments: Any) -> bool:
    """Whether to go through `on_shards`.

    A DTensor cannot be taken apart under `torch.func` or in forward mode. There it is left to the
    ops, which the dispatcher reaches below every such transform.
    """
    for argument in arguments:
        if type(argument) is not Tensor and is_dtensor(argument):
            return not is_transformed()
    return False


class Hook:
    """`_distributed` fills this in, so that nothing else has to import it."""

    call_on_shards: Callable[[str, Callable[..., Any], AxesRule, dict[str, Any]], Any]


def on_shards(title: str, function: Callable[..., Any], rule: AxesRule, /, **arguments: Any) -> Any:
    """`function(**arguments)`, with each device working on its own part of the DTensors."""
    return Hook.call_on_shards(title, function, rule, arguments)
