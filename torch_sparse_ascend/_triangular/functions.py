"""The triangular ops as functions, whose `alpha` may also be a 0-d tensor."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import Scalar, check_tensor, checked_flag, checked_scalar, op_can_take
from .._core.axes import needs_split, on_shards
from .._core.dtypes import HALF_TYPES, product_dtype, rounding_once, solve_dtype
from .._core.torch_private import Op
from .ops import solve_op, triangular_axes, trmm_op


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
    """Multiplies by a triangular matrix: `alpha * op(A) @ b`, or `alpha * b @ op(A)`.

    Args:
        a: `[*, m, m]`. A is one triangle of it, and the other is never read.
        b: `[*, m, n]`, or `[*, n, m]` if A is on the right, or one vector. Batch axes broadcast.
        upper: Whether A is the upper triangle of `a` as stored, before `transpose`.
        left: Whether A is on the left of `b`.
        transpose: Whether op(A) is the transpose of A. It never conjugates.
        unitriangular: Whether A has ones on its diagonal, whatever `a` holds there.
        alpha: A number or a 0-d tensor.

    Returns:
        A contiguous tensor shaped like `b`, with the batch axes of both operands.

    Raises:
        ValueError: If the shapes or the devices do not fit.
        TypeError: If the dtypes differ, or a flag is not a bool.

    Example:
        >>> tsa.trmm(torch.tensor([[1.0, 2], [9, 3]]), torch.ones(2), upper=True)
        tensor([3., 3.])
    """
    return _apply(trmm_op, a, b, alpha, upper, left, transpose, unitriangular)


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
    """Solves `op(A) @ x = alpha * b`, or `x @ op(A) = alpha * b`, for a triangular A.

    Args:
        a: `[*, m, m]`. A is one triangle of it, and the other is never read.
        b: `[*, m, n]`, or `[*, n, m]` if A is on the right, or one vector. Batch axes broadcast.
        upper: Whether A is the upper triangle of `a` as stored, before `transpose`.
        left: Whether A is on the left of `x`.
        transpose: Whether op(A) is the transpose of A. It never conjugates.
        unitriangular: Whether A has ones on its diagonal, whatever `a` holds there.
        alpha: A number or a 0-d tensor.

    Returns:
        `x`, contiguous and shaped like `b`, with the batch axes of both operands. A zero on the
        diagonal gives Inf or NaN for that matrix alone.

    Raises:
        ValueError: If the shapes or the devices do not fit.
        TypeError: If the dtypes differ, or a flag is not a bool.

    Example:
        >>> a = torch.tensor([[1.0, 2], [9, 3]])
        >>> tsa.triangular_solve(a, torch.full((2,), 3.0), upper=True)
        tensor([1., 1.])
    """
    return _apply(solve_op, a, b, alpha, upper, left, transpose, unitriangular)


def _apply(
    op: Op, a: Tensor, b: Tensor, alpha: Scalar, upper: bool, left: bool, flip: bool, unit: bool
) -> Tensor:
    # Checking an option and passing it on takes as long as a small kernel, so defaults skip both.
    is_plain = type(alpha) is int and alpha == 1 and type(a) is type(b) is Tensor
    if is_plain and left is True and flip is unit is False and type(upper) is bool:
        return op(a, b, upper=upper)
    return _with_options(
        op, a, b, alpha, upper=upper, left=left, transpose=flip, unitriangular=unit
    )


def _with_options(op: Op, a: Tensor, b: Tensor, alpha: Scalar, **flags: Any) -> Tensor:
    title, dtype_of = (
        ("trmm", product_dtype) if op is trmm_op else ("triangular_solve", solve_dtype)
    )
    flags = {name: checked_flag(title, name, value) for name, value in flags.items()}
    check_tensor(title, "a", a)
    check_tensor(title, "b", b)
    alpha = checked_scalar(title, "alpha", alpha, b.dtype)
    if op_can_take(alpha):
        return op(a, b, alpha=alpha, **flags)
    if needs_split(a, b, alpha):
        again = partial(_with_options, op)
        return on_shards(title, again, triangular_axes, a=a, b=b, alpha=alpha, **flags)
    dtype = dtype_of(b)
    if dtype not in HALF_TYPES or dtype != dtype_of(a):
        return op(a, b, **flags) * alpha
    with torch.autocast(b.device.type, enabled=False):
        return rounding_once(
            lambda a, b: op(a, b, **flags) * alpha, dtype, a.to(dtype), b.to(dtype)
        )
