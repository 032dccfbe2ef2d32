"""The solves of the vendor's interface, which take interleaved arrays: [m, *batch]."""

from torch import Tensor

from .._core.arguments import check_tensor, checked_flag
from .._core.native import ops
from .solve_ops import gpsv_op, gtsv_op


def _check(op: str, names: str, *operands: Tensor) -> None:
    for name, operand in zip(names.split(), operands, strict=True):
        check_tensor(op, name, operand)


def gpsv_interleaved_batch(
    ds: Tensor,
    dl: Tensor,
    d: Tensor,
    du: Tensor,
    dw: Tensor,
    b: Tensor,
    algo: int = 0,
    *,
    transpose: bool = False,
) -> Tensor:
    """Solves a batch of pentadiagonal systems `A x = b`.

    All tensors are `[m, *batch]`, with equally many axes, and batch axes of size 1 broadcast. Slots
    that lie outside the matrix, such as `ds[0]`, are ignored.

    Args:
        ds: `ds[i]` is `A[i, i - 2]`.
        dl: `dl[i]` is `A[i, i - 1]`.
        d: The diagonal.
        du: `du[i]` is `A[i, i + 1]`.
        dw: `dw[i]` is `A[i, i + 2]`.
        b: The right-hand sides.
        algo: Must be 0, the vendor's number for the stable solver.
        transpose: Whether to solve with the transpose of A. It never conjugates.

    Returns:
        `x`, `[m, *batch]`, with its axes in the memory order of `b`. A zero pivot gives Inf or NaN
        in that system alone.

    Raises:
        ValueError: If the shapes or the devices do not fit.
        TypeError: If the dtypes differ.
        NotImplementedError: If `algo` is 1 or 2.

    Example:
        >>> one, d = torch.ones(3, 1), torch.tensor([[2.0, 6.0]] * 3)
        >>> tsa.gpsv_interleaved_batch(one, one, d, one, one, torch.full((3, 2), 8.0))[0]
        tensor([2.0000, 1.0000])
    """
    op = "gpsv_interleaved_batch"
    _check(op, "ds dl d du dw b", ds, dl, d, du, dw, b)
    return gpsv_op(ds, dl, d, du, dw, b, algo, transpose=checked_flag(op, "transpose", transpose))


def gpsv_interleaved_batch_(
    ds: Tensor, dl: Tensor, d: Tensor, du: Tensor, dw: Tensor, x: Tensor, algo: int = 0
) -> None:
    """Overwrites the right-hand sides `x` with the solutions, in a way that autograd sees.

    `ds`, `dl`, `d`, `du`, `dw`, `algo` and the errors are those of `gpsv_interleaved_batch`.

    Args:
        x: `[m, *batch]`, with the whole shape that the arguments broadcast to.

    Example:
        >>> zero, x = torch.zeros(3), torch.tensor([2.0, 4, 6])
        >>> tsa.gpsv_interleaved_batch_(zero, zero, torch.full((3,), 2.0), zero, zero, x)
        >>> x
        tensor([1., 2., 3.])
    """
    _check("gpsv_interleaved_batch_", "ds dl d du dw x", ds, dl, d, du, dw, x)
    ops.gpsv_interleaved_batch_.default(ds, dl, d, du, dw, x, algo)


def gtsv_interleaved_batch(
    dl: Tensor, d: Tensor, du: Tensor, b: Tensor, *, transpose: bool = False
) -> Tensor:
    """Solves a batch of tridiagonal systems `A x = b`.

    The layout, the result and the errors are those of `gpsv_interleaved_batch`.

    Args:
        dl: `dl[i]` is `A[i, i - 1]`.
        d: The diagonal.
        du: `du[i]` is `A[i, i + 1]`.
        b: The right-hand sides, `[m, *batch]`.
        transpose: Whether to solve with the transpose of A. It never conjugates.

    Example:
        >>> one = torch.ones(3)
        >>> tsa.gtsv_interleaved_batch(-one, 2 * one, -one, torch.tensor([0.0, 0, 4]))
        tensor([1.0000, 2.0000, 3.0000])
    """
    op = "gtsv_interleaved_batch"
    _check(op, "dl d du b", dl, d, du, b)
    return gtsv_op(dl, d, du, b, transpose=checked_flag(op, "transpose", transpose))
