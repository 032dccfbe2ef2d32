"""The layout of the banded ops' operands, [m, *batch], as vmap and sharding see it."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._core.axes import Axes, AxesRule, Label, whole
from .._core.native import op_name
from .._core.torch_private import Op


def map_over_last_axis(op: Op, given: dict[str, Any], mapped: dict[str, Any]) -> tuple[Tensor, int]:
    """The mapped axis becomes one more batch axis, along which the other operands broadcast."""

    def move(argument: Any, axis: Any) -> Any:
        if isinstance(argument, list):
            return list(map(move, argument, axis))
        if not isinstance(argument, Tensor):
            return argument
        if argument.dim() == (axis is not None):
            raise ValueError(f"{op_name(op)}: an argument has no axes; it must be [m, *batch]")
        return argument.unsqueeze(-1) if axis is None else argument.movedim(axis, -1)

    output = op(**given | {name: move(given[name], axis) for name, axis in mapped.items()})
    return output, output.dim() - 1


def batch_after(count: int) -> Axes:
    """`count` whole axes, and then the batch."""
    return lambda ndim: (*whole(min(count, ndim)), *range(count - ndim, 0))


def systems(*names: str, is_batch_last: bool = False) -> AxesRule:
    """For an op, or for a function of it whose operands run along the argument `dim`.

    The first of the operands that is not a factor has all of the batch axes. The result is laid
    out like it or, with `is_batch_last`, has those axes after any others.
    """

    def rule(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
        lead = given[names[names[0] == "factor"]]
        tensors = lead if isinstance(lead, (list, tuple)) else [lead]
        count = max([1] + [tensor.dim() for tensor in tensors if isinstance(tensor, Tensor)])
        axis = given.get("dim", 0) % count - count

        def around_dim(ndim: int) -> tuple[Label, ...]:
            return tuple(None if a == axis else a + int(a < axis) for a in range(-ndim, 0))

        def axes_of(name: str) -> Axes:
            if name in ("factor", "spans"):
                return batch_after(2)
            # A 1-D operand runs along dim, wherever that is, but lam broadcasts as in torch.
            return lambda ndim: whole(1) if ndim == 1 and name != "lam" else around_dim(ndim)

        def batch_last(ndim: int) -> tuple[Label, ...]:
            return batch_after(ndim - count + 1)(ndim)

        return {name: axes_of(name) for name in names}, batch_last if is_batch_last else around_dim

    return rule
