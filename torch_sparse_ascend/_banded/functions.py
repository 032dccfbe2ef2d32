"""Banded solves and products along any axis."""

from collections.abc import Sequence

from torch import Tensor

from .._core.arguments import check_tensor, checked_flag
from .._core.axes import needs_split, on_shards
from .._core.dtypes import cast, product_dtype, rounded, solve_dtype
from . import periodic as periodic_order
from .bands import Band, checked_list, checked_operands, systems_first
from .solve_ops import MATVEC_AXES, SOLVE_AXES, matvec_op, solve_op


def solve_banded(
    bands: Sequence[Band],
    b: Tensor,
    *,
    dim: int = -1,
    periodic: bool = False,
    transpose: bool = False,
) -> Tensor:
    """Solves `A x = b` for the banded systems that run along `dim` of `b`.

    Args:
        bands: A list of 2k + 1 bands, lowest first, with k up to 8: `bands[k + j][i]` is
            `A[i, i + j]`. A band is a number, a 0-d tensor, a 1-D tensor that runs along `dim`, or
            a tensor laid out like `b`, whose number of axes may differ only if `dim` is -1. Unless
            `periodic`, it may also have the `m - abs(j)` entries that `A.diagonal(j)` gives.
        b: The right-hand sides, with `m` entries along `dim`. Other axes broadcast with the bands'.
        dim: The axis of `b` along which the systems run.
        periodic: Whether slots outside the matrix wrap around. Otherwise they are ignored.
        transpose: Whether to solve with the transpose of A. It never conjugates.

    Returns:
        `x`, laid out like `b`. A zero pivot gives Inf or NaN in that system alone.

    Raises:
        ValueError: If the shapes or the devices do not fit, or a band's layout is ambiguous.
        TypeError: If the dtypes differ, or `bands` is one stacked array.

    Example:
        >>> tsa.solve_banded([-1, 2, -1], torch.tensor([0.0, 0, 4]))
        tensor([1.0000, 2.0000, 3.0000])
    """
    op, bands = "solve_banded", checked_list("solve_banded", bands)
    periodic = checked_flag(op, "periodic", periodic)
    transpose = checked_flag(op, "transpose", transpose)
    check_tensor(op, "b", b)
    if needs_split(b, *bands):
        options = {"dim": dim, "periodic": periodic, "transpose": transpose}
        return on_shards(op, solve_banded, SOLVE_AXES, bands=bands, b=b, **options)
    b = cast(b, solve_dtype(b))
    matrix, rhs = checked_operands(op, "b", bands, b, dim, periodic)
    is_folded = periodic and len(matrix) > 1
    matrix = periodic_order.fold_bands(matrix) if is_folded else matrix
    return rounded(solve_along(matrix, None, rhs, dim, is_folded, transpose), b.dtype)


def banded_matvec(
    bands: Sequence[Band],
    x: Tensor,
    *,
    dim: int = -1,
    periodic: bool = False,
    transpose: bool = False,
) -> Tensor:
    """Multiplies the vectors that run along `dim` of `x` by banded matrices.

    `bands`, `dim`, `periodic`, `transpose` and the errors are those of `solve_banded`.

    Args:
        x: The vectors, with `m` entries along `dim`. Other axes broadcast with the bands'.

    Returns:
        `A x`, laid out like `x`.

    Example:
        >>> tsa.banded_matvec([1, -2, 1], torch.tensor([0.0, 1, 0, 0]), periodic=True)
        tensor([ 1., -2.,  1.,  0.])
    """
    op, bands = "banded_matvec", checked_list("banded_matvec", bands)
    periodic = checked_flag(op, "periodic", periodic)
    transpose = checked_flag(op, "transpose", transpose)
    check_tensor(op, "x", x)
    if needs_split(x, *bands):
        options = {"dim": dim, "periodic": periodic, "transpose": transpose}
        return on_shards(op, banded_matvec, MATVEC_AXES, bands=bands, x=x, **options)
    x = cast(x, product_dtype(x))
    matrix, vector = checked_operands(op, "x", bands, x, dim, periodic)
    axis, ndim = dim % x.dim(), matrix[0].dim()
    vector = systems_first(vector, axis, ndim)
    if periodic or len(matrix) == 1:
        matrix = [cast(band, product_dtype(band)) for band in matrix]
        out = periodic_order.wrap_around(matrix, vector, transpose)
    else:
        out = matvec_op(matrix, vector, transpose=transpose)
    out, axis = rounded(out, x.dtype), axis + ndim - x.dim()
    return out.movedim(0, axis) if axis else out


def solve_along(
    bands: list[Tensor], factor: Tensor | None, b: Tensor, dim: int, folded: bool, transpose: bool
) -> Tensor:
    """Takes bands in the layout of the ops, and b in the caller's."""
    axis, ndim = dim % b.dim(), bands[0].dim()
    rhs = systems_first(periodic_order.fold(b, axis) if folded else b, axis, ndim)
    axis += ndim - b.dim()
    if len(bands) == 1:
        x = cast(rhs, solve_dtype(rhs)) / bands[0]
    else:
        x = solve_op(bands, rhs, factor, transpose=transpose)
    x = x.movedim(0, axis) if axis else x
    return periodic_order.unfold(x, axis) if folded else x
