"""Banded systems along any axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from . import _periodic, _sharded_banded
from ._autocast import HALF_TYPES, cast, product_dtype, solve_dtype
from ._banded_determinant import determinant_sign
from ._bands import (
    Band,
    check_kinds,
    checked_list,
    infer_size,
    normalise,
    system_axis,
    systems_first,
)
from ._batching import check_batches
from ._native import ops
from ._saving import Saved, loadable
from ._scalars import check_tensor, checked_flag
from ._sharding import needs_split
from ._sparse_pattern import outside_inference_mode
from ._versions import register_container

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
    bands = checked_list("solve_banded", bands)
    periodic = checked_flag("solve_banded", "periodic", periodic)
    transpose = checked_flag("solve_banded", "transpose", transpose)
    check_tensor("solve_banded", "b", b)
    if needs_split(b, *bands):
        return _sharded_banded.apply_bands(
            solve_banded, "b", bands, b, dim, periodic=periodic, transpose=transpose
        )
    b = cast(b, solve_dtype(b))
    matrix, rhs = _operands("solve_banded", "b", bands, b, dim, periodic)
    folds = periodic and len(matrix) > 1
    x = _solved(_periodic.fold_bands(matrix) if folds else matrix, None, rhs, dim, folds, transpose)
    return x if rhs is b else x.to(b.dtype)


def banded_matvec(
    bands: Sequence[Band],
    x: Tensor,
    *,
    dim: int = -1,
    periodic: bool = False,
    transpose: bool = False,
) -> Tensor:
    """`A x`, or `A^T x`, with the arguments of `solve_banded`."""
    bands = checked_list("banded_matvec", bands)
    periodic = checked_flag("banded_matvec", "periodic", periodic)
    transpose = checked_flag("banded_matvec", "transpose", transpose)
    check_tensor("banded_matvec", "x", x)
    if needs_split(x, *bands):
        return _sharded_banded.apply_bands(
            banded_matvec, "x", bands, x, dim, periodic=periodic, transpose=transpose
        )
    x = cast(x, product_dtype(x))
    matrix, vector = _operands("banded_matvec", "x", bands, x, dim, periodic)
    axis, rank = dim % x.dim(), matrix[0].dim()
    vector = systems_first(vector, axis, rank)
    if periodic or len(matrix) == 1:
        matrix = [cast(band, product_dtype(band)) for band in matrix]
        out = _periodic.wrap_around(matrix, vector, transpose)
    else:
        out = _matvec(matrix, vector, transpose=transpose)
    out = out if out.dtype == x.dtype else out.to(x.dtype)
    axis += rank - x.dim()
    return out.movedim(0, axis) if axis else out


@loadable
@dataclass(frozen=True, eq=False, repr=False)
class BandedFactor(Saved):
    """A factored snapshot of a band matrix. `factor_banded` makes one."""

    _bands: tuple[Tensor, ...]
    _factor: Tensor
    _dim: int
    _is_folded: bool
    _dtype: torch.dtype  # as given; the bands may be wider

    def solve(self, b: Tensor, *, transpose: bool = False) -> Tensor:
        """As `solve_banded` with the factored bands. Its backward pass reuses the factor too."""
        check_tensor("solve", "b", b)
        transpose = checked_flag("solve", "transpose", transpose)
        if needs_split(self._factor, b):
            return _sharded_banded.solve(self, b, transpose)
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
            bands = [band[(slice(None), *missing)] for band in bands]
            factor = factor[(slice(None), slice(None), *missing)]
        if len(bands) == 1:
            check_batches("solve", "b", b.movedim(axis, 0).shape[1:], first.shape[1:])
        if len(bands) == 1 or first.dtype != self._dtype:
            check_kinds("solve", [first.new_empty(0, dtype=self._dtype)], b, "b")
        if first.dtype == self._dtype:
            return _solved(bands, factor, b, self._dim, self._is_folded, transpose)
        x = _solved(bands, factor, b.float(), self._dim, self._is_folded, transpose)
        return x.to(solve_dtype(b))

    def slogdet(self) -> tuple[Tensor, Tensor]:
        """The sign of each determinant and the log of its magnitude, as `torch.linalg.slogdet`."""
        if needs_split(self._factor):
            return _sharded_banded.slogdet(self)
        log_det = ops._banded_log_det(_three_or_more(self._bands), self._factor)
        if self._dtype.is_complex:
            magnitude = log_det.real
            return torch.exp(1j * log_det.imag) * (magnitude != -torch.inf), magnitude
        return determinant_sign(self._factor, log_det).to(self._dtype), log_det.to(self._dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BandedFactor":
        # A factor never changes, so copies can share its memory.
        return replace(self, _bands=tuple(band.detach() for band in self._bands))

    def _stored(self) -> dict[str, Any]:
        """The arguments of `factor_banded`, and the dtype of the results."""
        bands = [band.detach() for band in self._bands]
        if self._is_folded:
            bands = _sharded_banded.map_bands(_periodic.unfold_bands, bands)
        if bands[0].dim() > 1:
            bands = [band.movedim(0, self._dim) for band in bands]
        return {"bands": bands, "dim": self._dim, "periodic": self._is_folded, "dtype": self._dtype}

    def _restore(self, state: dict[str, Any]) -> None:
        if "_bands" in state:
            # Version 0.2.0 pickled the fields themselves.
            state = BandedFactor(**state)._stored()
        with outside_inference_mode():
            factor = factor_banded(state["bands"], dim=state["dim"], periodic=state["periodic"])
        vars(self).update(vars(factor), _dtype=state["dtype"])


def factor_banded(bands: Sequence[Band], *, dim: int = -1, periodic: bool = False) -> BandedFactor:
    """Factors a band matrix, given as for `solve_banded`, for many solves or its determinant."""
    op = "factor_banded"
    bands, periodic = checked_list(op, bands), checked_flag(op, "periodic", periodic)
    if needs_split(*bands):
        return _sharded_banded.factor(factor_banded, bands, dim, periodic)
    copies = [
        band.to(solve_dtype(band), copy=True) if isinstance(band, Tensor) else band
        for band in bands
    ]
    like, m = infer_size(op, copies, dim, periodic)
    copies, wide = _keeping_bands_exact(copies, like, m, periodic)
    matrix = normalise(op, copies, wide, m, dim if like.dim() > 1 else -1, periodic)
    check_kinds(op, matrix, wide, "another band")
    folds = periodic and len(matrix) > 1
    matrix = _periodic.fold_bands(matrix) if folds else matrix
    factor = ops._banded_factor([band.detach() for band in _three_or_more(matrix)])
    return BandedFactor(tuple(matrix), factor, dim, folds, like.dtype)


def _three_or_more(bands: Sequence[Tensor]) -> Sequence[Tensor]:
    if len(bands) > 1:
        return bands
    zero = bands[0].new_zeros(()).expand(bands[0].shape)
    return zero, bands[0], zero


def _keeping_bands_exact(
    bands: list[Band], like: Tensor, m: int, periodic: bool
) -> tuple[list[Band], Tensor]:
    """Widens a half-precision call that would round numbers, or sums of slots that coincide."""
    if like.dtype not in HALF_TYPES:
        return bands, like
    dtypes = [band.dtype for band in bands if isinstance(band, Tensor) and band.dim() > 0]
    is_exact = len(dtypes) == len(bands) and not (periodic and m < len(bands))
    if is_exact or any(dtype != like.dtype for dtype in dtypes):
        return bands, like
    return [cast(band, torch.float32) for band in bands], like.float()


def _operands(
    op: str, name: str, bands: list[Band], vector: Tensor, dim: int, periodic: bool
) -> tuple[list[Tensor], Tensor]:
    m = vector.shape[system_axis(op, name, vector.dim(), dim)]
    given, vector = _keeping_bands_exact(bands, vector, m, periodic)
    matrix = normalise(op, given, vector, m, dim, periodic)
    if periodic or len(matrix) == 1:
        check_kinds(op, matrix, vector, name)
    return matrix, vector


def _solved(
    bands: list[Tensor], factor: Tensor | None, b: Tensor, dim: int, folded: bool, transpose: bool
) -> Tensor:
    axis, rank = dim % b.dim(), bands[0].dim()
    rhs = systems_first(_periodic.fold(b, axis) if folded else b, axis, rank)
    axis += rank - b.dim()
    x: Tensor
    if len(bands) == 1:
        x = cast(rhs, solve_dtype(rhs)) / bands[0]
    else:
        x = _solve(bands, rhs, factor, transpose=transpose)
    x = x.movedim(0, axis) if axis else x
    return _periodic.unfold(x, axis) if folded else x


register_container(
    BandedFactor,
    ("_bands", "_factor"),
    lambda f: ([f._bands, f._factor], (f._dim, f._is_folded, f._dtype)),
    lambda children, context: BandedFactor(*children, *context),
    serialized_type_name="torch_sparse_ascend.BandedFactor",
    to_dumpable_context=lambda context: [*context[:2], str(context[2]).removeprefix("torch.")],
    from_dumpable_context=lambda dump: (*dump[:2], getattr(torch, dump[2])),
)
