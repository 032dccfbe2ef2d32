"""Banded systems along any axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils import _pytree

from . import _periodic
from ._autocast import cast, product_dtype, solve_dtype
from ._banded_determinant import determinant_sign
from ._bands import Band, check_list, infer_size, normalise, system_axis, systems_first
from ._native import ops

_solve, _matvec = ops._banded_solve.default, ops._banded_matvec.default


def solve_banded(
    bands: Sequence[Band],
    b: Tensor,
    *,
    dim: int = -1,
    periodic: bool = False,
    transpose: bool = False,
) -> Tensor:
    """Solves `A x = b`, or `A^T x = b`, for the systems that run along `dim` of `b`.

    `bands` lists 2k + 1 bands, lowest first: `bands[k + j][i]` is `A[i, i + j]`. A band is a
    number, a 1-D tensor, or a tensor laid out like `b`. With `periodic`, columns wrap around.
    """
    b = cast(b, solve_dtype(b))
    matrix = _matrix_for("solve_banded", bands, b, dim, periodic)
    return _solved(
        _periodic.fold_bands(matrix) if periodic else matrix, None, b, dim, periodic, transpose
    )


def banded_matvec(
    bands: Sequence[Band],
    x: Tensor,
    *,
    dim: int = -1,
    periodic: bool = False,
    transpose: bool = False,
) -> Tensor:
    """`A x`, or `A^T x`, with the arguments of `solve_banded`."""
    x = cast(x, product_dtype(x))
    matrix = _matrix_for("banded_matvec", bands, x, dim, periodic)
    axis, rank = dim % x.dim(), matrix[0].dim()
    vector = systems_first(x, axis, rank)
    if periodic:
        matrix = [cast(band, product_dtype(band)) for band in matrix]
        out = _periodic.wrap_around(matrix, vector, transpose)
    else:
        out = _matvec(matrix, vector, transpose=transpose)
    return out.movedim(0, axis + rank - x.dim())


@dataclass(frozen=True, eq=False, repr=False)
class BandedFactor:
    """A factored snapshot of a band matrix. `factor_banded` makes one."""

    _bands: tuple[Tensor, ...]
    _factor: Tensor
    _dim: int
    _periodic: bool

    def solve(self, b: Tensor, *, transpose: bool = False) -> Tensor:
        """As `solve_banded` with the factored bands. Its backward pass reuses the factor too."""
        first, own_rank = self._bands[0], self._bands[0].dim()
        axis = system_axis("solve", "b", b.dim(), self._dim)
        both_last = axis == b.dim() - 1 and self._dim % own_rank == own_rank - 1
        if b.shape[axis] != first.shape[0] or not (own_rank in (1, b.dim()) or both_last):
            raise ValueError(
                f"solve: b has shape {list(b.shape)}; it must have {first.shape[0]} entries along "
                f"dim {self._dim} and, unless that is the last axis, the bands' {own_rank} axes"
            )
        bands, factor, missing = list(self._bands), self._factor, (None,) * (b.dim() - own_rank)
        if missing:
            bands, factor = (
                [band[(slice(None), *missing)] for band in bands],
                factor[(slice(None), slice(None), *missing)],
            )
        return _solved(bands, factor, b, self._dim, self._periodic, transpose)

    def slogdet(self) -> tuple[Tensor, Tensor]:
        """The sign of each determinant and the log of its magnitude, as `torch.linalg.slogdet`."""
        log_det = ops._banded_log_det(self._bands, self._factor)
        sign, dtype = determinant_sign(self._factor), self._bands[0].dtype
        if dtype.is_complex:
            return torch.exp(1j * log_det.imag) * (sign != 0), log_det.real
        return sign.to(dtype), log_det.to(dtype)


def factor_banded(bands: Sequence[Band], *, dim: int = -1, periodic: bool = False) -> BandedFactor:
    """Factors a band matrix, given as for `solve_banded`, for many solves or its determinant."""
    check_list("factor_banded", bands)
    copies = [
        band.to(solve_dtype(band), copy=True) if isinstance(band, Tensor) else band
        for band in bands
    ]
    like, m = infer_size("factor_banded", copies, dim, periodic)
    matrix = normalise("factor_banded", copies, like, m, dim if like.dim() > 1 else 0, periodic)
    _check_kinds("factor_banded", matrix, like, "another band")
    matrix = _periodic.fold_bands(matrix) if periodic else matrix
    factor = ops._banded_factor([band.detach() for band in matrix])
    return BandedFactor(tuple(matrix), factor, dim, periodic)


def _check_kinds(op: str, bands: Sequence[Tensor], like: Tensor, name: str) -> None:
    """For the periodic forms, whose arithmetic would promote what the ops refuse."""
    for index, band in enumerate(bands):
        if band.device != like.device:
            raise ValueError(
                f"{op}: bands[{index}] is on {band.device} but {name} is on {like.device}; they "
                "must be on one device"
            )
        if product_dtype(band) != product_dtype(like):
            raise TypeError(
                f"{op}: bands[{index}] has dtype {band.dtype} but {name} has {like.dtype}; they "
                "must have one dtype"
            )


def _matrix_for(
    op: str, bands: Sequence[Band], vector: Tensor, dim: int, periodic: bool
) -> list[Tensor]:
    name = "b" if op == "solve_banded" else "x"
    check_list(op, bands)
    m = vector.shape[system_axis(op, name, vector.dim(), dim)]
    matrix = normalise(op, bands, vector, m, dim, periodic)
    if periodic:
        _check_kinds(op, matrix, vector, name)
    return matrix


def _solved(
    bands: list[Tensor], factor: Tensor | None, b: Tensor, dim: int, folded: bool, transpose: bool
) -> Tensor:
    axis, rank = dim % b.dim(), bands[0].dim()
    rhs = systems_first(_periodic.fold(b, axis) if folded else b, axis, rank)
    axis += rank - b.dim()
    x: Tensor = _solve(bands, rhs, factor, transpose=transpose).movedim(0, axis)
    return _periodic.unfold(x, axis) if folded else x


_pytree.register_pytree_node(
    BandedFactor,
    lambda f: ([f._bands, f._factor], (f._dim, f._periodic)),
    lambda children, context: BandedFactor(*children, *context),
    serialized_type_name="torch_sparse_ascend.BandedFactor",
    flatten_with_keys_fn=lambda f: (
        [(_pytree.GetAttrKey(name), getattr(f, name)) for name in ("_bands", "_factor")],
        (f._dim, f._periodic),
    ),
)
