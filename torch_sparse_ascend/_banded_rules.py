"""Derivative, vmap and autocast rules of banded solves and products. Operands are [m, *batch].

    y = A x    dy = A dx + dA x           grad x = A^H g     grad A = g x^H
    A x = b    dx = A^-1 (db - dA x)      grad b = A^-H g    grad A = -(grad b) x^H

A rule sees a list of bands spread out, as the leading arguments.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autocast import follow_region, promote_halves, register_autocast
from ._autograd import MaybeTensors, add_all, bilinear_tangent, register_derivatives
from ._native import library, op_name, ops
from ._versions import Op, tree_map

_gpsv, _gtsv = ops.gpsv_interleaved_batch.default, ops.gtsv_interleaved_batch.default
_solve, _matvec = ops._banded_solve.default, ops._banded_matvec.default
_band_gradients = ops._band_gradients.default


def _negated_outer_product(
    u: Tensor, v: Tensor, bands: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    """The bands of -u v^T. Each is summed over the axes along which its own band is shared."""
    groups: dict[tuple[int, ...], list[int]] = {}
    full = u.shape
    for index, band in enumerate(bands):
        if needed[index]:
            shape = band.shape
            shared = () if shape == full else tuple(a for a, n in enumerate(full) if shape[a] != n)
            groups.setdefault(shared, []).append(index)

    grads: list[Tensor | None] = [None] * len(bands)
    for axes, indices in groups.items():
        offsets = [index - len(bands) // 2 for index in indices]
        for index, grad in zip(indices, _band_gradients(u, v, offsets, axes).unbind(), strict=True):
            grads[index] = grad
    return grads


def _multiply(bands: dict[int, Tensor | None], x: Tensor, transpose: bool) -> Tensor:
    """The product with a matrix given by offset, whose other bands are zero."""
    k = max(1, *map(abs, bands))
    zero = x.new_zeros(()).expand(x.shape[0], *(1,) * (x.dim() - 1))
    every = (bands.get(offset) for offset in range(-k, k + 1))
    product: Tensor = _matvec(
        [zero if band is None else band for band in every], x, transpose=transpose
    )
    return product


def _tangent_products(tangents: MaybeTensors, x: Tensor, transpose: bool) -> list[Tensor]:
    if all(tangent is None for tangent in tangents):
        return []
    return [_multiply(dict(enumerate(tangents, -(len(tangents) // 2))), x, transpose)]


class _SolveDerivatives:
    """For the op that takes a list of bands and perhaps their factor."""

    def __init__(self, *args: Any, transpose: bool = False) -> None:
        self.transpose, self.count = transpose, len(args[0])

    def solve(self, bands: Sequence[Tensor], b: Tensor, factor: Any, transpose: bool) -> Tensor:
        x: Tensor = _solve(bands, b, factor, transpose=transpose)
        return x

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return (*args[: self.count], (*args, None)[self.count + 1], output)

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        *bands, factor, x = saved
        if x.is_complex():
            # Cheaper than conjugating the bands.
            grad_b = self.solve(bands, grad.conj(), factor, not self.transpose).conj_physical()
            x = x.conj()
        else:
            grad_b = self.solve(bands, grad, factor, not self.transpose)
        u, v = (x, grad_b) if self.transpose else (grad_b, x)
        return (*_negated_outer_product(u, v, bands, needed), grad_b)

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        (*bands, factor, x), db = saved, tangents[self.count]
        terms = [-term for term in _tangent_products(tangents[: self.count], x, self.transpose)]
        rhs = add_all(terms if db is None else [*terms, db])
        return self.solve(bands, rhs, factor, self.transpose)


class _InterleavedSolveDerivatives(_SolveDerivatives):
    def __init__(self, *args: Any, transpose: bool = False) -> None:
        self.transpose, self.count = transpose, 3 if len(args) == 4 else 5

    def solve(self, bands: Sequence[Tensor], b: Tensor, factor: Any, transpose: bool) -> Tensor:
        x: Tensor = (_gtsv if self.count == 3 else _gpsv)(*bands, b, transpose=transpose)
        return x

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return (*args[: self.count], None, output)


class _ProductDerivatives:
    def __init__(self, bands: Sequence[Tensor], x: Tensor, *, transpose: bool = False) -> None:
        self.transpose = transpose

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        self.shape = output.shape
        return args

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        *bands, x = saved
        grads: list[Tensor | None] = [None] * len(saved)
        if any(needed[:-1]):
            minus_x = (-x).conj().expand(grad.shape)
            u, v = (minus_x, grad) if self.transpose else (grad, minus_x)
            grads[:-1] = _negated_outer_product(u, v, bands, needed)
        if needed[-1]:
            grads[-1] = _matvec([band.conj() for band in bands], grad, transpose=not self.transpose)
        return grads

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        *bands, x = saved
        terms = _tangent_products(tangents[:-1], x, self.transpose)
        if tangents[-1] is not None:
            terms.append(_matvec(bands, tangents[-1], transpose=self.transpose))
        return add_all(terms).expand(self.shape).contiguous()


class _BandGradientDerivatives:
    """The op is bilinear in u and v."""

    def __init__(self, u: Tensor, v: Tensor, offsets: list[int], summed_axes: list[int]) -> None:
        self.offsets, self.summed_axes = offsets, summed_axes

    def save(self, args: Sequence[Any], output: Tensor) -> MaybeTensors:
        return args[:2]

    def backward(self, saved: Any, grad: Tensor, needed: Sequence[bool]) -> MaybeTensors:
        u, v = torch.broadcast_tensors(*saved)
        bands: dict[int, Tensor | None] = dict(zip(self.offsets, grad.unbind(), strict=True))
        return (
            -_multiply(bands, v.conj(), transpose=False) if needed[0] else None,
            -_multiply(bands, u.conj(), transpose=True) if needed[1] else None,
        )

    def jvp(self, saved: Any, tangents: MaybeTensors) -> Tensor:
        op = partial(_band_gradients, offsets=self.offsets, summed_axes=self.summed_axes)
        return bilinear_tangent(op, saved, tangents)


def register_vmap(op: Op) -> None:
    """The mapped axis becomes one more batch axis, along which unmapped operands broadcast."""

    def move(argument: Any, axis: int | None) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if argument.dim() == (axis is not None):
            raise ValueError(f"{op_name(op)}: an argument has no axes; it must be [m, *batch]")
        return argument.unsqueeze(-1) if axis is None else argument.movedim(axis, -1)

    def rule(info: Any, axes: Sequence[Any], *args: Any, **kwargs: Any) -> tuple[Tensor, int]:
        output = op(*tree_map(move, args, tuple(axes)), **kwargs)
        return output, output.dim() - 1

    torch.library.register_vmap(op, rule, lib=library)


for _op in (_gpsv, _gtsv, _solve):
    register_derivatives(_op, _SolveDerivatives if _op is _solve else _InterleavedSolveDerivatives)
    register_autocast(_op, promote_halves)
register_derivatives(_matvec, _ProductDerivatives)
register_autocast(_matvec, follow_region)
register_derivatives(_band_gradients, _BandGradientDerivatives)
for _op in (_gpsv, _gtsv, _solve, _matvec, _band_gradients, ops._banded_factor.default):
    register_vmap(_op)
