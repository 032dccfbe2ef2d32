"""The log-determinant of a band matrix, from its stored factor, and its derivatives.

Its gradient is the band of A^-T. The derivative of that along E is, with a minus sign, the band of
(A^-1 E A^-1)^T, which is a block of the inverse of [[A, E], [0, A]]. Interleaved, that is a band
matrix too, so each further order is the same sweep at twice the width.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.autograd import Derivatives, Gradients, MaybeTensors
from .._core.declaration import declare_without_rules
from .._core.native import library, ops
from .layout import systems
from .solve_ops import declare_banded, factor_op

log_det_op, _inverse = ops._banded_log_det.default, ops._banded_inverse.default
_log_magnitude = ops._log_magnitude.default
DETERMINANT_AXES = systems("factor", "bands", is_batch_last=True)

# These follow csrc/portable/banded_factor.h.
_SCALE, _INVERSE_PIVOT, _COS = range(3)
_MAX_HALF_BANDWIDTH = 17


def _half_bandwidth(factor: Tensor) -> int:
    return factor.shape[0] // 4


def determinant_sign(factor: Tensor, log_magnitude: Tensor) -> Tensor:
    """Pivots are positive and rotations have determinant 1, except in the last steps.

    There, a rotation with one of the virtual zero rows just multiplies the pivot row by its cosine.
    """
    k = _half_bandwidth(factor)
    cosines = [
        factor[_COS + rotation, -2 - step] for step in range(k) for rotation in range(step, k)
    ]
    sign = functools.reduce(torch.mul, cosines)
    return sign.sgn().masked_fill(log_magnitude == -torch.inf, 0)


def _log_magnitude_on_accelerator(factor: Tensor) -> Tensor:
    k = _half_bandwidth(factor)
    scales, inverse_pivots = factor[_SCALE, : -1 - k].real, factor[_INVERSE_PIVOT, k:-1].real.log()
    # The steps after a zero pivot are NaN.
    is_singular = inverse_pivots.nansum(0) == torch.inf
    return inverse_pivots.add_(scales.log()).sum(0).neg_().masked_fill_(is_singular, -torch.inf)


def _compute_log_det(bands: Sequence[Tensor], factor: Tensor) -> Tensor:
    """log|det A|, and for complex matrices the angle of det A as its imaginary part."""
    magnitude = _log_magnitude(factor)
    if not factor.is_complex():
        return magnitude
    return torch.complex(magnitude, determinant_sign(factor, magnitude).angle())


def _zero_outside_matrix(stacked: Tensor) -> Tensor:
    count, m = stacked.shape[:2]
    offsets = torch.arange(count, device=stacked.device) - count // 2
    column = offsets[:, None] + torch.arange(m, device=stacked.device)
    is_outside = (column < 0) | (column >= m)
    return stacked.masked_fill(is_outside.reshape(count, m, *(1,) * (stacked.dim() - 2)), 0)


def _inside_matrix(bands: MaybeTensors, like: Tensor) -> Tensor:
    """Stacked in the shape of `like`, [2k + 1, m, *batch], with zeros outside the matrix."""
    filled = [like.new_zeros(()) if band is None else band.to(like.dtype) for band in bands]
    return _zero_outside_matrix(torch.stack([band.expand(like.shape[1:]) for band in filled]))


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 1).reshape(2 * even.shape[0], *even.shape[1:])


def _inverse_tangent(bands: Sequence[Tensor], inverse: Tensor, change: MaybeTensors) -> Tensor:
    k = len(bands) // 2
    if 2 * k + 1 > _MAX_HALF_BANDWIDTH:
        raise NotImplementedError(
            f"slogdet: this derivative needs half-bandwidth {2 * k + 1}, and the limit is "
            f"{_MAX_HALF_BANDWIDTH}; each order, and periodicity, doubles it"
        )
    if inverse.shape[1] == 0:
        return torch.zeros_like(inverse)
    a, e = _inside_matrix(bands, inverse), _inside_matrix(change, inverse)
    # The result is linear in E, but a large E would spoil the row scaling.
    with torch.no_grad():
        size_a, size_e = (matrix.abs().amax((0, 1)) for matrix in (a, e))
    shrink = 2**-12 * size_a / size_e.where(size_e > 0, size_a)
    e, zero = e * shrink, torch.zeros_like(a[0])

    doubled = [_interleave(zero, zero)]
    for j in range(2 * k + 1):
        doubled += [_interleave(a[j], a[j]), _interleave(e[j], zero)]
    block = _inverse(doubled, factor_op(doubled))
    return block[:-1:2, 1::2] / shrink


class _LogDet(Derivatives):
    def __init__(self, _: Tensor, bands: Sequence[Tensor], factor: Tensor) -> None:
        self.saved = factor, *bands

    def backward(self, grad: Tensor, needed: Any, factor: Tensor, *bands: Tensor) -> Gradients:
        return {"bands": _zero_outside_matrix(grad * _inverse(bands, factor).conj()).unbind()}

    def jvp(self, tangents: Any, factor: Tensor, *bands: Tensor) -> Tensor:
        inverse = _inverse(bands, factor)
        return (inverse * _inside_matrix(tangents.bands, inverse)).sum((0, 1))


class _Inverse(Derivatives):
    """Its Jacobian is the Hessian of the log-determinant, so one formula serves both ways."""

    def __init__(self, inverse: Tensor, bands: Sequence[Tensor], factor: Tensor) -> None:
        self.saved = inverse, *bands

    def backward(self, grad: Tensor, needed: Any, inverse: Tensor, *bands: Tensor) -> Gradients:
        change = _inverse_tangent(bands, inverse, grad.conj().unbind())
        return {"bands": change.conj_physical().unbind()}

    def jvp(self, tangents: Any, inverse: Tensor, *bands: Tensor) -> Tensor:
        return _inverse_tangent(bands, inverse, tangents.bands)


library.impl(_log_magnitude, _log_magnitude_on_accelerator, "CompositeExplicitAutograd")
library.impl(log_det_op, _compute_log_det, "CompositeExplicitAutograd")
declare_banded(log_det_op, derivatives=_LogDet, autocast=None, axes=DETERMINANT_AXES)
declare_banded(_inverse, derivatives=_Inverse, autocast=None, axes=DETERMINANT_AXES)
declare_without_rules(_log_magnitude)
