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

from ._autograd import MaybeTensors, register_derivatives
from ._banded_rules import register_vmap
from ._bands import interleave
from ._native import library, ops

_log_det, _inverse = ops._banded_log_det.default, ops._banded_inverse.default
_log_magnitude = ops._log_magnitude.default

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
    magnitude: Tensor = _log_magnitude(factor)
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
    size_a, size_e = (matrix.detach().abs().amax((0, 1)) for matrix in (a, e))
    shrink = 2**-12 * size_a / size_e.where(size_e > 0, size_a)
    e, zero = e * shrink, torch.zeros_like(a[0])

    doubled = [interleave(zero, zero)]
    for j in range(2 * k + 1):
        doubled += [interleave(a[j], a[j]), interleave(e[j], zero)]
    block: Tensor = _inverse(doubled, ops._banded_factor([band.detach() for band in doubled]))
    return block[:-1:2, 1::2] / shrink


class _LogDetDerivatives:
    def __init__(self, bands: Sequence[Tensor], factor: Tensor) -> None:
        pass

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        inverse = _inverse(saved[:-1], saved[-1])
        return _zero_outside_matrix(grad * inverse.conj()).unbind()

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        inverse: Tensor = _inverse(saved[:-1], saved[-1])
        return (inverse * _inside_matrix(tangents[:-1], inverse)).sum((0, 1))


class _InverseDerivatives(_LogDetDerivatives):
    """As the Hessian of the log-determinant, its Jacobian is symmetric."""

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return (*args[:-1], output)

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        return (
            _inverse_tangent(saved[:-1], saved[-1], grad.conj().unbind()).conj_physical().unbind()
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        return _inverse_tangent(saved[:-1], saved[-1], tangents[:-1])


library.impl(_log_magnitude, _log_magnitude_on_accelerator, "CompositeExplicitAutograd")
library.impl(_log_det, _compute_log_det, "CompositeExplicitAutograd")
register_derivatives(_log_det, _LogDetDerivatives)
register_derivatives(_inverse, _InverseDerivatives)
register_vmap(_log_det)
register_vmap(_inverse)
