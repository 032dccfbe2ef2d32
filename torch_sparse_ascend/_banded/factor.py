"""A factored band matrix, for many solves or its determinant."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import check_batches, check_tensor, checked_flag
from .._core.axes import Axes, needs_split, on_shards
from .._core.dtypes import rounded, solve_dtype
from .._core.modes import outside_inference_mode
from .._core.saving import Saved, public_class
from .._core.torch_private import as_size, register_container, register_result
from .bands import (
    Band,
    check_kinds,
    checked_list,
    infer_size,
    keeping_bands_exact,
    normalise,
    system_axis,
)
from .determinant_ops import DETERMINANT_AXES, determinant_sign, log_det_op
from .functions import solve_along
from .layout import batch_after
from .periodic import fold_bands, unfold_bands
from .solve_ops import FACTOR_AXES, SOLVE_AXES, factor_op


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@public_class
@dataclass(frozen=True, eq=False, repr=False)
class BandedFactor(Saved):
    """A factored snapshot of a batch of band matrices, which `factor_banded` makes.

    Gradients flow through it to the bands. It can be saved, and passed to compiled code.

    Example:
        >>> tsa.factor_banded([-1, torch.full((5, 3), 2.0), -1])
        BandedFactor(shape=(5, 3, 3), bands=3, dim=-1, periodic=False, dtype=torch.float32, ...)
    """

    _bands: tuple[Tensor, ...]  # [m, *batch]
    _factor: Tensor
    _dim: int
    _is_folded: bool  # in the order of periodic.py
    _dtype: torch.dtype  # as given; the bands may be wider

    @property
    def shape(self) -> torch.Size:
        """`[*batch, m, m]`, as the matrices would have if they were dense.

        Example:
            >>> tsa.factor_banded([torch.ones(4, 7)], dim=0).shape
            torch.Size([7, 4, 4])
        """
        return as_size((*self._factor.shape[2:], self._bands[0].shape[0], self._bands[0].shape[0]))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the bands, which a right-hand side must have too.

        Example:
            >>> tsa.factor_banded([torch.ones(4).double()]).dtype
            torch.float64
        """
        return self._dtype

    @property
    def device(self) -> torch.device:
        """The device of the bands.

        Example:
            >>> tsa.factor_banded([torch.ones(4)]).device
            device(type='cpu')
        """
        return self._factor.device

    def solve(self, b: Tensor, *, transpose: bool = False) -> Tensor:
        """As `solve_banded` with the factored bands. Its backward pass reuses the factor too.

        Args:
            b: The right-hand sides, with `m` entries along the `dim` of `factor_banded`.
            transpose: Whether to solve with the transpose of A. It never conjugates.

        Returns:
            `x`, laid out like `b`.

        Raises:
            ValueError: If the shape or the device of `b` does not fit.
            TypeError: If `b` has another dtype than the factor.

        Example:
            >>> factor = tsa.factor_banded([-1, torch.full((3,), 2.0), -1])
            >>> factor.solve(torch.tensor([0.0, 0, 4]))
            tensor([1.0000, 2.0000, 3.0000])
        """
        check_tensor("solve", "b", b)
        transpose = checked_flag("solve", "transpose", transpose)
        bands, factor, dim = list(self._bands), self._factor, self._dim
        if needs_split(factor, b):

            def solve(factor: Tensor, bands: Any, b: Tensor, dim: int) -> Tensor:
                return self._with(factor, bands).solve(b, transpose=transpose)

            return on_shards("solve", solve, _solve_axes, factor=factor, bands=bands, b=b, dim=dim)
        first, own_ndim, axis = bands[0], bands[0].dim(), system_axis("solve", "b", b.dim(), dim)
        both_last = axis == b.dim() - 1 and dim % own_ndim == own_ndim - 1
        if b.shape[axis] != first.shape[0] or not (own_ndim in (1, b.dim()) or both_last):
            raise ValueError(
                f"solve: b has shape {list(b.shape)}; it must have {first.shape[0]} entries along "
                f"dim {dim} and, unless that is the last axis, the bands' {own_ndim} axes"
            )
        if missing := (None,) * (b.dim() - own_ndim):
            bands = [band[(slice(None), *missing)] for band in bands]
            factor = factor[(slice(None), slice(None), *missing)]
        if len(bands) == 1:
            check_batches("solve", "b", b.movedim(axis, 0).shape[1:], first.shape[1:])
        if len(bands) == 1 or first.dtype != self._dtype:
            check_kinds("solve", [first.new_empty(0, dtype=self._dtype)], b, "b")
        if first.dtype == self._dtype:
            return solve_along(bands, factor, b, dim, self._is_folded, transpose)
        x = solve_along(bands, factor, b.float(), dim, self._is_folded, transpose)
        return rounded(x, solve_dtype(b))

    def slogdet(self) -> SignAndLog:
        """The sign of each determinant and the log of its magnitude, as `torch.linalg.slogdet`.

        Returns:
            The named pair `(sign, logabsdet)`, each `[*batch]`. A zero pivot gives `(0, -inf)`.

        Example:
            >>> tsa.factor_banded([1, torch.tensor([-2.0, 3]), 1]).slogdet().logabsdet.exp()
            tensor(7.0000)
        """
        dtype, factor, bands = self._dtype, self._factor, self._bands
        if not needs_split(factor):
            return _slogdet(dtype, factor, bands)
        run = partial(_slogdet, dtype)
        pair = on_shards("slogdet", run, DETERMINANT_AXES, factor=factor, bands=bands)
        return SignAndLog(*pair)

    def to(self, *args: Any, **kwargs: Any) -> BandedFactor:
        """Converts the bands to a device, a dtype or both, as `Tensor.to` does, and factors them.

        Returns:
            A factor through which gradients still reach the first bands, or this one if it fits.

        Raises:
            NotImplementedError: If the dtype is not a floating one that the device has.

        Example:
            >>> tsa.factor_banded([1, torch.full((3,), 4.0), 1]).to(torch.float64).dtype
            torch.float64
        """
        like = torch.empty(0, dtype=self._dtype, device=self.device).to(*args, **kwargs)
        if like.dtype == self._dtype and like.device == self.device:
            return self
        dtype = self._bands[0].dtype if like.dtype == self._dtype else like.dtype
        bands = tuple(band.to(like.device, dtype) for band in self._bands)
        return BandedFactor(
            bands, factor_op(_three_or_more(bands)), self._dim, self._is_folded, like.dtype
        )

    def __repr__(self) -> str:
        bands = len(self._bands) // 2 + 1 if self._is_folded else len(self._bands)
        return (
            f"BandedFactor(shape={tuple(self.shape)}, bands={bands}, dim={self._dim}, "
            f"periodic={self._is_folded}, dtype={self.dtype}, device={self.device})"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> BandedFactor:
        # A factor never changes, so copies can share its memory.
        return replace(self, _bands=tuple(band.detach() for band in self._bands))

    def _with(self, factor: Tensor, bands: Sequence[Tensor]) -> BandedFactor:
        return BandedFactor(tuple(bands), factor, self._dim, self._is_folded, self._dtype)

    def _stored(self) -> dict[str, Any]:
        """The arguments of `factor_banded`, and the dtype of the results."""
        bands = [band.detach() for band in self._bands]
        if self._is_folded and needs_split(*bands):
            bands = on_shards("BandedFactor", unfold_bands, FACTOR_AXES, bands=bands)
        elif self._is_folded:
            bands = unfold_bands(bands)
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
    """Factors band matrices once, for many solves or for their determinants.

    Args:
        bands: As for `solve_banded`. They are copied, and those that are tensors must tell `m`.
        dim: The axis along which the systems run, in the bands and in later right-hand sides.
        periodic: Whether slots outside the matrix wrap around.

    Returns:
        A `BandedFactor`.

    Raises:
        ValueError: If the shapes or the devices do not fit, or no band tells `m`.
        TypeError: If the dtypes differ, or `bands` is one stacked array.

    Example:
        >>> factor = tsa.factor_banded([-1, torch.full((3,), 2.0), -1])
        >>> factor.solve(torch.ones(100, 3)).shape
        torch.Size([100, 3])
    """
    op = "factor_banded"
    bands, periodic = checked_list(op, bands), checked_flag(op, "periodic", periodic)
    like, m = infer_size(op, bands, dim, periodic)
    if needs_split(*bands):

        def parts(bands: Any, dim: int) -> list[Tensor]:
            local = factor_banded(bands, dim=dim, periodic=periodic)
            # In a shard, a shared axis would look like one of which this rank has a single entry.
            return [local._factor, *torch.broadcast_tensors(*local._bands)]

        factor, *matrix = on_shards(op, parts, FACTOR_AXES, bands=bands, dim=dim)
    else:
        copies = [b.to(solve_dtype(b), copy=True) if isinstance(b, Tensor) else b for b in bands]
        copies, wide = keeping_bands_exact(copies, rounded(like, solve_dtype(like)), m, periodic)
        matrix = normalise(op, copies, wide, m, dim if like.dim() > 1 else -1, periodic)
        check_kinds(op, matrix, wide, "another band")
        matrix = fold_bands(matrix) if periodic and len(matrix) > 1 else matrix
        factor = factor_op(_three_or_more(matrix))
    return BandedFactor(tuple(matrix), factor, dim, periodic and len(bands) > 1, solve_dtype(like))


def _three_or_more(bands: Sequence[Tensor]) -> Sequence[Tensor]:
    if len(bands) > 1:
        return bands
    zero = torch.zeros_like(bands[0][:1]).expand(bands[0].shape)
    return zero, bands[0], zero


def _slogdet(dtype: torch.dtype, factor: Tensor, bands: Sequence[Tensor]) -> SignAndLog:
    log_det = log_det_op(_three_or_more(bands), factor)
    if dtype.is_complex:
        return SignAndLog(torch.exp(1j * log_det.imag) * (log_det.real != -torch.inf), log_det.real)
    return SignAndLog(rounded(determinant_sign(factor, log_det), dtype), rounded(log_det, dtype))


def _solve_axes(given: dict[str, Any]) -> tuple[dict[str, Axes], Axes]:
    """Unlike those of `solve_banded`, a factor's bands are in the layout of the ops."""
    operands, result = SOLVE_AXES(given)
    return {**operands, "bands": batch_after(1)}, result


register_result(SignAndLog)
# Files of version 0.2.0 name the class by the module that it was in then.
sys.modules["torch_sparse_ascend._banded_functions"] = sys.modules[__name__]
register_container(
    BandedFactor,
    ("_bands", "_factor"),
    lambda f: ([f._bands, f._factor], (f._dim, f._is_folded, f._dtype)),
    lambda children, context: BandedFactor(*children, *context),
    serialized_type_name="torch_sparse_ascend.BandedFactor",
    to_dumpable_context=lambda context: [*context[:2], str(context[2]).removeprefix("torch.")],
    from_dumpable_context=lambda dump: (*dump[:2], getattr(torch, dump[2])),
)
