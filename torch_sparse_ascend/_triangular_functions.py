"""The triangular ops as functions, whose `alpha` may also be a 0-d tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import HALF_TYPES, product_dtype, solve_dtype
from ._native import ops
from ._scalars import (
    NUMBERS,
    Scalar,
    check_real,
    check_tensor,
    checked_flag,
    checked_scalar,
    from_numpy,
    is_number,
)
from ._sharded_ops import MATRICES, right_hand_side
from ._sharding import Split, needs_split, whole
from ._versions import Op

_trmm, _solve = ops.trmm.default, ops.triangular_solve.default


def trmm(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool,
    left: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    alpha: Scalar = 1,
) -> Tensor:
    """`alpha * op(A) @ b`, or `alpha * b @ op(A)` when `left` is false.

    A is the triangle of `a`, [*, m, m], that `upper` names, with ones on its diagonal if
    `unitriangular`. `b` is a batch of matrices or one vector.
    """
    return _apply(_trmm, a, b, alpha, upper, left, transpose, unitriangular)


def triangular_solve(
    a: Tensor,
    b: Tensor,
    *,
    upper: bool,
    left: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    alpha: Scalar = 1,
) -> Tensor:
    """As `trmm`, with the inverse of op(A) in its place."""
    return _apply(_solve, a, b, alpha, upper, left, transpose, unitriangular)


def _apply(
    op: Op,
    a: Tensor,
    b: Tensor,
    alpha: Scalar,
    upper: bool,
    left: bool,
    transpose: bool,
    unit: bool,
) -> Tensor:
    is_plain = type(alpha) is int and alpha == 1 and type(a) is type(b) is Tensor
    # Each keyword costs about as much as a small kernel.
    if is_plain and left is True and transpose is unit is False and type(upper) is bool:
        out: Tensor = op(a, b, upper=upper)
        return out
    return _scaled(op, a, b, alpha, upper=upper, left=left, transpose=transpose, unitriangular=unit)


def _scaled(op: Op, a: Tensor, b: Tensor, alpha: Scalar, **options: Any) -> Tensor:
    name = "trmm" if op is _trmm else "triangular_solve"
    options = {flag: checked_flag(name, flag, value) for flag, value in options.items()}
    run: Callable[..., Tensor] = partial(op, **options)
    check_tensor(name, "a", a)
    check_tensor(name, "b", b)
    alpha = from_numpy(alpha)
    if is_number(alpha, 1):
        return run(a, b)
    if not torch.compiler.is_compiling() and type(alpha) in NUMBERS:
        check_real(name, "alpha", alpha, b.dtype)
        return run(a, b, alpha=alpha)
    if needs_split(a, b, alpha):
        axes = right_hand_side(b, options["left"])
        split = Split(name, {"b": (b, axes), "a": (a, MATRICES), "alpha": (alpha, whole)})
        b, a, alpha = split.shards
        return split.join(_scaled(op, a, b, alpha, **options), axes)
    alpha = checked_scalar(name, "alpha", alpha, b.dtype)
    dtype_of = product_dtype if op is _trmm else solve_dtype
    dtype = dtype_of(b)
    if dtype not in HALF_TYPES or dtype != dtype_of(a):
        return run(a, b) * alpha
    # Half types round once, after the scaling.
    with torch.autocast(b.device.type, enabled=False):
        out = run(a.to(dtype).float(), b.to(dtype).float())
    return (out * alpha).to(dtype)
