"""The Whittaker smoother, in a form that float32 can solve.

The usual bands W + lam D'D lose the weights to rounding once lam is large. With u = s D z and
s = sqrt(lam), the same z solves [[W, s D'], [s D, -I]] (z, u) = (W y, 0), whose entries are the
data themselves. Interleaving z and u gives that half-bandwidth 3.

Without gradients, transforms or export, the CPU has a kernel that works in float64 instead.
"""

from typing import Any

import torch
from torch import Tensor

from . import _sharded_banded
from ._autocast import solve_dtype, widened
from ._autograd import may_be_differentiated
from ._bands import as_scalar, check_rank, interleave, system_axis, systems_first
from ._batching import can_broadcast
from ._native import library, ops
from ._scalars import check_tensor, check_tensor_or_number, from_numpy
from ._sharding import needs_split
from ._versions import below_autograd

_zero_unless_negative, _kernel = ops._zero_unless_negative.default, ops._smooth.default


def _map_check(info: Any, axes: Any, values: Tensor, name: str) -> tuple[Tensor, None]:
    return _zero_unless_negative(values, name), None


torch.library.register_vmap(_zero_unless_negative, _map_check, lib=library)


def _like_y(name: str, given: Tensor | float, y: Tensor, dim: int) -> Tensor:
    """`given` as [m or 1, *batch], with at least the rank of y."""
    given, axis = from_numpy(given), dim % y.dim()
    check_tensor_or_number("whittaker", name, given)
    if not isinstance(given, Tensor) or given.dim() == 0:
        return as_scalar("whittaker", name, given, y).reshape((1,) * y.dim())
    if given.device != y.device:
        raise ValueError(
            f"whittaker: {name} is on {given.device}; it must be on {y.device}, with y"
        )
    if given.is_complex():
        raise TypeError(f"whittaker: {name} has dtype {given.dtype}; it must be real")
    if name == "weights" and given.dim() == 1:
        moved = systems_first(given, 0, y.dim())
    elif name == "lam" and given.dim() < y.dim():
        moved = given[(None,) * (y.dim() - given.dim())].movedim(axis, 0)
    else:
        check_rank("whittaker", name, given, y, dim)
        moved = systems_first(given, axis - y.dim(), max(given.dim(), y.dim()))
    lengths = (1,) if name == "lam" else (1, y.shape[axis])
    batch = [size for a, size in enumerate(y.shape) if a != axis]
    if moved.shape[0] not in lengths or not can_broadcast(moved.shape[1:], batch):
        raise ValueError(
            f"whittaker: {name} has shape {list(given.shape)}; it must broadcast against y, "
            f"{list(y.shape)}, with size {lengths[-1]} along dim"
        )
    return moved.to(y.dtype)


def _solve_augmented(y: Tensor, lam: Tensor, weights: Tensor | None) -> Tensor:
    y = y.contiguous()
    is_missing = y.isnan()
    w = (~is_missing).to(y.dtype) if weights is None else torch.where(is_missing, 0, weights)
    if y.is_cpu:
        lam = lam + _zero_unless_negative(lam.detach(), "lam")
    if weights is not None and y.shape[0] > 0:
        if y.is_cpu:
            lam = lam + _zero_unless_negative(w.detach(), "weights")
        # Neither this scale nor the level below changes z, so they need no derivatives.
        largest = w.detach().amax(0, keepdim=True)
        w, lam = w / largest, lam / largest
    y = torch.where(is_missing, 0, y)
    # Dividing first keeps the sum from overflowing.
    shares = w.detach() / w.detach().sum(0, keepdim=True)
    level = (shares * y.detach()).sum(0, keepdim=True)

    # Splitting lam as s * (lam / s) keeps its derivative finite at 0.
    s = torch.where(lam > 0, lam, 1).detach().sqrt()
    m, scales = y.shape[0], torch.cat([lam / s, s])
    row = torch.arange(-1, m + 1, device=y.device)
    has_difference = ((row >= 1) & (row <= m - 2)).to(y.dtype)
    before, here, after = has_difference[:-2], has_difference[1:-1], has_difference[2:]
    zero, twice = torch.zeros_like(here), -2 * here
    # The bands at offsets -3, -1, 1 and 3, each in a row of z and then in a row of u.
    stencil = torch.stack([zero, here, before, twice, twice, here, after, zero])
    stencil = stencil.view(4, 2, m, *(1,) * (y.dim() - 1)).transpose(1, 2).contiguous()
    odd = [(band * scales).flatten(0, 1) for band in stencil.unbind()]
    nothing = y.new_zeros((1,) * y.dim())
    gap = nothing.expand(2 * m, *nothing.shape[1:])
    bands = [odd[0], gap, odd[1], interleave(w, nothing - 1), odd[2], gap, odd[3]]
    solution: Tensor = ops._banded_solve.default(bands, interleave(w * (y - level), nothing))
    return solution[::2] + level


def _differentiate_kernel(y: Tensor, lam: Tensor, weights: Tensor) -> Tensor:
    """A graph that was traced without gradients may be called with them."""
    if may_be_differentiated(y, lam, weights):
        return _solve_augmented(y, lam[:1], weights)
    with below_autograd():
        z: Tensor = _kernel(y, lam, weights)
    return z


library.impl(_kernel, _differentiate_kernel, "Autograd")


def _smooth(y: Tensor, lam: Tensor, weights: Tensor | None = None) -> Tensor:
    # An exported graph may later be differentiated or mapped.
    is_plain = y.is_cpu and y.numel() > 0 and not torch.compiler.is_exporting()
    if not is_plain or may_be_differentiated(y, lam, y if weights is None else weights):
        return _solve_augmented(y, lam, weights)
    weights = y.new_ones((1,) * y.dim()) if weights is None else weights
    rows = y.shape[0], *(-1,) * (y.dim() - 1)
    z: Tensor = _kernel(y, lam.expand(rows), weights.expand(rows))
    return z


def whittaker(
    y: Tensor, lam: Tensor | float, weights: Tensor | None = None, *, dim: int = -1
) -> Tensor:
    """The `z` that minimises `sum(weights * (z - y)^2) + lam * sum(diff(z, 2)^2)` along `dim`.

    NaN in `y` is a missing value. `lam` is a number, or a tensor that broadcasts against `y` with
    size 1 along `dim`. `weights` is laid out like `y`, or is 1-D and runs along `dim`.
    """
    check_tensor("whittaker", "y", y)
    if needs_split(y, lam, weights):
        return _sharded_banded.smooth(whittaker, y, lam, weights, dim)
    axis = system_axis("whittaker", "y", y.dim(), dim)
    if not y.is_floating_point():
        raise NotImplementedError(
            f"whittaker: y has dtype {y.dtype}; it must be real floating point"
        )
    wide = widened(y)
    given = [_like_y("lam", lam, wide, dim)]
    given += [] if weights is None else [_like_y("weights", weights, wide, dim)]
    rank = max(tensor.dim() for tensor in given)
    z = _smooth(systems_first(wide, axis, rank), *(systems_first(t, 0, rank) for t in given))
    return z.movedim(0, axis + rank - y.dim()).to(solve_dtype(y)).contiguous()
