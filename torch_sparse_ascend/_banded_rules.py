"""Derivative, vmap and autocast rules of the banded ops. Operands are [m, *batch]."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import promote_halves, register_autocast
from ._autograd import MaybeTensors, bilinear_tangent, register_derivatives
from ._native import library, ops

_gpsv = ops.gpsv_interleaved_batch.default
_band_gradients = ops._band_gradients.default

_OFFSETS = (-2, -1, 0, 1, 2)


def _subtract_product(
    start: Tensor | None, bands: Iterable[tuple[int, Tensor | None]], x: Tensor, transpose: bool
) -> Tensor:
    """`start - A @ x` from (offset, band) pairs, without reading the slots outside the matrix."""
    m = x.shape[0]
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    total = torch.zeros_like(wide) if start is None else start
    for offset, band in bands:
        if band is None or abs(offset) >= m:
            continue
        row, column, length = max(-offset, 0), max(offset, 0), m - abs(offset)
        source, target = (row, column) if transpose else (column, row)
        term = band.narrow(0, row, length) * wide.narrow(0, source, length)
        padding = [0, 0] * (x.dim() - 1) + [target, abs(offset) - target]
        total = total - torch.constant_pad_nd(term, padding)
    return total.to(x.dtype)


class _SolveDerivatives:
    """From A x = b follows dx = A^-1 (db - dA x), so grad b = A^-H g and grad A = -(grad b) x^H."""

    def __init__(self, *args: Any, transpose: bool = False) -> None:
        self.transpose = transpose

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return (*args[:5], output)

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        *bands, x = saved
        if x.is_complex():
            # Cheaper than conjugating five bands.
            grad_b = _gpsv(*bands, grad.conj(), transpose=not self.transpose).conj_physical()
            x = x.conj()
        else:
            grad_b = _gpsv(*bands, grad, transpose=not self.transpose)
        offsets = [offset for offset, wanted in zip(_OFFSETS, needed, strict=False) if wanted]
        u, v = (x, grad_b) if self.transpose else (grad_b, x)
        grads = iter(_band_gradients(u, v, offsets).unbind() if offsets else ())
        return (*[next(grads) if wanted else None for wanted in needed[:5]], grad_b)

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        *bands, x = saved
        change = zip(_OFFSETS, tangents, strict=False)
        rhs = _subtract_product(tangents[5], change, x, self.transpose)
        tangent: Tensor = _gpsv(*bands, rhs, transpose=self.transpose)
        return tangent


class _BandGradientDerivatives:
    """The op is bilinear in u and v."""

    def __init__(self, u: Tensor, v: Tensor, offsets: list[int]) -> None:
        self.offsets = offsets

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[:2]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        u, v = torch.broadcast_tensors(*saved)
        bands = list(zip(self.offsets, grad.unbind(), strict=True))
        return (
            _subtract_product(None, bands, v.conj(), transpose=False) if needed[0] else None,
            _subtract_product(None, bands, u.conj(), transpose=True) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        return bilinear_tangent(partial(_band_gradients, offsets=self.offsets), saved, tangents)


def _register_vmap(op: torch._ops.OpOverload) -> None:
    """The mapped axis becomes one more batch axis, along which unmapped operands broadcast."""

    def move(argument: Any, axis: int | None) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if argument.dim() == (axis is not None):
            raise ValueError(f"{op._opname}: an argument has no axes; it must be [m, *batch]")
        return argument.unsqueeze(-1) if axis is None else argument.movedim(axis, -1)

    def rule(info: Any, axes: Sequence[Any], *args: Any, **kwargs: Any) -> tuple[Tensor, int]:
        output = op(*map(move, args, axes), **kwargs)
        return output, output.dim() - 1

    torch.library.register_vmap(op, rule, lib=library)


register_derivatives(_gpsv, _SolveDerivatives)
register_derivatives(_band_gradients, _BandGradientDerivatives)
_register_vmap(_gpsv)
_register_vmap(_band_gradients)
register_autocast(_gpsv, promote_halves)
